"""A question is a simulation that has one answer: a plan, the advice, or a cache curve.

The command line and the server both answer it here, so that a new kind is one more case in each function.
"""

from typing import Literal, TypeVar, get_args

from twin.analysis.advice.advisor import advise
from twin.analysis.advice.options import Advice
from twin.analysis.cache_curve.curve import cache_curve
from twin.analysis.cache_curve.result import CacheCurve
from twin.analysis.planner.recommendation import Recommendation
from twin.analysis.planner.search import plan
from twin.analysis.progress import Progress
from twin.analysis.simulation_result import AdviceResult, CacheResult, PlanResult, ResultHeader
from twin.schema import MAYBE_NEWER
from twin.specs.advice import AdviceInput
from twin.specs.cache_sizing import CacheInput
from twin.specs.simulation_request import Question
from twin.specs.sizing import PlannerInput

QuestionKind = Literal["plan", "advice", "cache"]
Answer = Recommendation | Advice | CacheCurve
Stored = TypeVar("Stored", Recommendation, Advice, CacheCurve)
INPUTS: dict[str, type[Question]] = {
    "plan": PlannerInput,
    "advice": AdviceInput,
    "cache": CacheInput,
}


def kind_of(question: Question) -> QuestionKind:
    return next(kind for kind in get_args(QuestionKind) if isinstance(question, INPUTS[kind]))


def answer(question: Question, progress: Progress) -> Answer:
    match question:
        case PlannerInput():
            return plan(question, progress)
        case AdviceInput():
            return advise(question, progress)
        case CacheInput():
            return cache_curve(question.scenario, question, progress)


def result_of(
    kind: QuestionKind, header: ResultHeader, answer_json: str
) -> PlanResult | AdviceResult | CacheResult:
    """Return the result with its answer, which is empty text if there is none.

    The answer is JSON, as a worker stores it. That worker may have been of a later version than this one.
    """
    match kind:
        case "plan":
            return PlanResult(**dict(header), answer=_read(Recommendation, answer_json))
        case "advice":
            return AdviceResult(**dict(header), **dict(_read(Advice, answer_json) or {}))
        case "cache":
            return CacheResult(**dict(header), answer=_read(CacheCurve, answer_json))


def _read(spec: type[Stored], answer_json: str) -> Stored | None:
    return spec.model_validate_json(answer_json, context=MAYBE_NEWER) if answer_json else None
