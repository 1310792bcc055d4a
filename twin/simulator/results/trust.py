"""These notes say how far a prediction should be believed."""

from collections.abc import Iterable, Iterator

from twin.simulator.results.bottleneck import RESOURCES
from twin.simulator.results.result import Result, Trust
from twin.specs.calibration import Calibration
from twin.specs.cluster import ClusterSpec
from twin.specs.hardware import Gpu

CROWDED_USE = 0.5
"""Past this utilisation of a shared link, the fast simulator's latencies stray from the reference model's."""
CONTEXT_MARGIN = 1.05
"""A context of up to this multiple of the longest fitted one counts as inside, which allows for an answer."""
CALIBRATE = "To fit the twin to your own measurements, use `twinpath calibrate`."


def trust_of(calibration: Calibration, inside_fit: bool | None = None) -> Trust:
    name = calibration.preset or "custom"
    if calibration.fit is None:
        return Trust(calibration=name, parameters="spec-sheet", fitted_to=None, inside_fit=inside_fit)
    return Trust(
        calibration=name, parameters="fitted", fitted_to=calibration.fit.source, inside_fit=inside_fit
    )


def is_inside_fit(cluster: ClusterSpec, context_tokens: float) -> bool:
    gpus = [pool.hardware.gpu for pool in cluster.pools.values()]
    return not any(outside_fit(cluster.calibration, gpus, context_tokens))


def outside_fit(calibration: Calibration, gpus: Iterable[Gpu], context_tokens: float) -> Iterator[str]:
    """Yield a warning for each way in which a prediction goes beyond what its parameters were fitted to."""
    fit = calibration.fit
    if fit is None:
        yield (
            "The parameters come from spec sheets and round guesses; none was fitted to a measurement. "
            + CALIBRATE
        )
        return
    for name in sorted({gpu.preset or "custom" for gpu in gpus} - set(fit.gpus)):
        fitted = ", ".join(fit.gpus)
        yield (
            f"The GPU {name} is outside what was fitted ({fitted}), so only its spec sheet describes it. "
            f"{CALIBRATE}"
        )
    if context_tokens > CONTEXT_MARGIN * fit.max_context_tokens:
        yield (
            f"Contexts reach {context_tokens:,.0f} tokens, outside what was fitted "
            f"(up to {fit.max_context_tokens:,}). {CALIBRATE}"
        )


def near_saturation(what: str, use: float) -> str:
    return (
        f"Near saturation ({what} at {use:.0%}): here a small error in a rate makes a large one in latency."
    )


def saturation_warnings(bottleneck: str | None, mean_use: dict[str, float]) -> list[str]:
    if bottleneck is None:
        return []
    warning = near_saturation(RESOURCES[bottleneck].description, mean_use[bottleneck])
    return [f"{warning} Rely on the throughput, and lower the load before you judge latency."]


def crowded_link(mean_use: dict[str, float]) -> str | None:
    """Return the name of the busiest shared link, if it is crowded."""
    shared = [name for name in mean_use if RESOURCES[name].is_shared_link]
    busiest = max(shared, key=mean_use.__getitem__)
    return busiest if mean_use[busiest] > CROWDED_USE else None


def crowding_warnings(mean_use: dict[str, float]) -> list[str]:
    """Return the warning that the fast simulator owes when a link that it serves in turn is crowded."""
    link = crowded_link(mean_use)
    if link is None:
        return []
    return [
        f"A shared link is crowded ({RESOURCES[link].description} at {mean_use[link]:.0%}). This simulator "
        "serves a link's transfers in turn, so TTFT and TPOT may be far off, and now and then throughput. "
        "Check them on a smaller copy of the scenario, with `twinpath simulate --reference`."
    ]


def warnings_at_any_load(result: Result) -> list[str]:
    """Return a result's warnings, but for those that only say how heavily that run loaded the cluster."""
    about_load = saturation_warnings(result.bottleneck_resource, result.use.mean)
    about_load += crowding_warnings(result.use.mean)
    return [warning for warning in result.warnings if warning not in about_load]
