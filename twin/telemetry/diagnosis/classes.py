"""This step says what a cluster's limit does to its workload classes, each of which has its own SLO."""

from collections.abc import Callable

from twin.telemetry.diagnosis.evidence import CAPACITY_CAUSES, Diagnosis
from twin.telemetry.figures import ClassFigures, Figures
from twin.units import seconds

LOWER_CLASS_SHARE = 0.25
"""As a rule of thumb, lower classes are a cause once they have this share of the requests or tokens."""
_MEASURES_OF_LOAD: dict[str, Callable[[ClassFigures], float | None]] = {
    "requests": lambda figures: figures.requests_per_s,
    "prompt tokens": lambda figures: figures.prompt_tokens_per_s,
    "output tokens": lambda figures: figures.output_tokens_per_s,
}


def for_classes(limit: Diagnosis, figures: Figures) -> Diagnosis:
    """Return the diagnosis for the highest class that misses its SLO, or else the limit as it is."""
    classes = figures.reported_classes
    name = next((name for name, each in classes.items() if each.within_slo is False), None)
    if name is None:
        if limit.cause in CAPACITY_CAUSES and classes and all(each.within_slo for each in classes.values()):
            return _with_evidence(limit, ["every class meets its SLO"])
        return limit
    misses = _describe_misses(name, classes[name])
    if limit.cause == "none":
        return Diagnosis(
            cause="class_slo",
            summary=f"The class {name} misses its SLO, although nothing is saturated.",
            evidence=misses + limit.evidence,
            next_step="Check in the twin whether its requests can meet that SLO with no other load.",
        )
    lower = [other for other, each in classes.items() if each.priority < classes[name].priority]
    if limit.cause not in CAPACITY_CAUSES or not lower:
        return _with_evidence(limit, misses)
    lower_names = " and ".join(lower)
    share, measure = _largest_share(lower, classes)
    if share < LOWER_CLASS_SHARE:
        return _with_evidence(limit, [*misses, f"only {share:.0%} of the {measure} are of lower classes"])
    return Diagnosis(
        cause="lower_class",
        summary=f"The class {name} misses its SLO under the load of {lower_names}. {limit.summary}",
        evidence=[*misses, f"{share:.0%} of the {measure} are of lower classes", *limit.evidence],
        next_step=f"Run less of {lower_names} at once, or relieve the limit. {limit.next_step}",
        limit=limit.cause,
    )


def _with_evidence(diagnosis: Diagnosis, facts: list[str]) -> Diagnosis:
    return diagnosis.model_copy(update={"evidence": diagnosis.evidence + facts})


def _describe_misses(name: str, figures: ClassFigures) -> list[str]:
    slo = figures.slo
    lines = []
    for label, latency, limit_s in [
        ("TTFT", figures.ttft_s, slo.ttft_s),
        ("TPOT", figures.tpot_s, slo.tpot_s),
    ]:
        if latency and (value_s := getattr(latency, slo.statistic)) > limit_s:
            subject = f"the {slo.statistic} {label} of {name}"
            lines.append(f"{subject} is {seconds(value_s)}, over its SLO of {seconds(limit_s)}")
    return lines


def _largest_share(names: list[str], classes: dict[str, ClassFigures]) -> tuple[float, str]:
    """Return those classes' share of the load, by the measure in which it is largest, and that measure."""
    shares = {}
    for measure, read in _MEASURES_OF_LOAD.items():
        total = sum(read(each) or 0 for each in classes.values())
        shares[measure] = sum(read(classes[name]) or 0 for name in names) / total if total else 0
    measure = max(shares, key=lambda measure: shares[measure])
    return shares[measure], measure
