"""How far a prediction should be believed."""

from collections.abc import Iterable, Iterator

from twin.simulator.results.result import Trust
from twin.specs.calibration import Calibration
from twin.specs.hardware import Gpu


def trust_of(calibration: Calibration) -> Trust:
    name = calibration.preset or "custom"
    if calibration.fit is None:
        return Trust(calibration=name, parameters="spec-sheet", fitted_to=None)
    return Trust(calibration=name, parameters="fitted", fitted_to=calibration.fit.source)


def outside_fit(calibration: Calibration, gpus: Iterable[Gpu], context_tokens: float) -> Iterator[str]:
    if (fit := calibration.fit) is None:
        yield "The parameters come from spec sheets and round guesses; none was fitted to a measurement."
        return
    for name in sorted({gpu.preset or "custom" for gpu in gpus} - set(fit.gpus)):
        fitted = ", ".join(fit.gpus)
        yield f"The GPU {name} is outside what was fitted ({fitted}): it has only its spec sheet."
    if context_tokens > fit.max_context_tokens:
        yield (
            f"Contexts reach {context_tokens:,.0f} tokens, outside what was fitted "
            f"(up to {fit.max_context_tokens:,})."
        )


def near_saturation(what: str, use: float) -> str:
    return (
        f"Near saturation ({what} at {use:.0%}): here a small error in a rate makes a large one in latency."
    )
