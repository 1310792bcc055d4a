"""The classes that a router reports, as the classes of an observed workload."""

from typing import Any, NamedTuple

from twin.specs.definition import ClusterDefinition
from twin.specs.workload import MAX_CLASSES
from twin.telemetry.declaration import ASSUMED_PAUSE_S
from twin.telemetry.figures import ClassFigures, Figures


class ObservedClass(NamedTuple):
    name: str
    requests_per_s: float
    mean_prompt_tokens: float
    mean_output_tokens: float
    pause_s: float
    cycle_s: float
    """An agent of the class sends a request this often: after a turn and its pause."""
    settings: dict[str, Any]
    """These are the class's declared priority and SLO, as keys of a workload class."""


def observed_classes(
    definition: ClusterDefinition, figures: Figures, mean_prompt_tokens: float, mean_output_tokens: float
) -> list[ObservedClass]:
    """Return the classes that had requests. One whose tokens are not reported has the cluster's means."""
    declared = {each.name: each for each in definition.workload.classes} if definition.workload else {}
    classes = []
    for name, reported in figures.classes.items():
        rate = reported.requests_per_s
        if not rate:
            continue
        prompt_tokens = reported.prompt_tokens_per_s / rate if reported.prompt_tokens_per_s else None
        output_tokens = reported.output_tokens_per_s / rate if reported.output_tokens_per_s else None
        declares_its_pause = name in declared and declared[name].has_source
        pause_s = declared[name].pause_s if declares_its_pause else ASSUMED_PAUSE_S
        classes.append(
            ObservedClass(
                name=name,
                requests_per_s=rate,
                mean_prompt_tokens=prompt_tokens or mean_prompt_tokens,
                mean_output_tokens=output_tokens or mean_output_tokens,
                pause_s=pause_s,
                cycle_s=pause_s + _turn_s(reported, figures, output_tokens or mean_output_tokens),
                settings=declared[name].model_dump(include={"priority", "slo"}) if name in declared else {},
            )
        )
    order = list(declared)
    classes.sort(key=lambda each: order.index(each.name) if each.name in declared else len(order))
    return classes[:MAX_CLASSES]


def _turn_s(own: ClassFigures, cluster: Figures, output_tokens: float) -> float:
    """Return the time of a class's turn. Where it reports no latency of its own, the cluster's stands in."""
    ttft = own.ttft_s or cluster.best_known_ttft_s
    tpot = own.tpot_s or cluster.tpot_s
    ttft_s = ttft.mean if ttft else 0
    tpot_s = tpot.mean if tpot else 0
    return ttft_s + output_tokens * tpot_s
