"""The points of a time chart, with a break wherever nothing was reported."""

from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

from controlplane.telemetry.history import MIN_GAP_S
from controlplane.telemetry.schemas import History
from twin.telemetry.figures import Figures

GAP_STEPS = 1.5
GAP_SLACK_S = 1.5
"""Points are separated by a gap if they are more than `GAP_STEPS` steps and this many seconds apart."""
MAX_GAPS_PER_STEP = 15
"""A gap shorter than this fraction of a step is too narrow to see, and would only add points."""

DataT = TypeVar("DataT")


class ChartPoint(NamedTuple, Generic[DataT]):
    at: float
    data: DataT | None
    """A point without data breaks the lines."""


def history_points(history: History) -> list[ChartPoint[Figures]]:
    """Return points whose lines start and stop at the very seconds at which the reports did.

    An outage can lie within a step, or across two, and leave no step without a point.
    """
    min_gap_s = max(MIN_GAP_S, history.step_s / MAX_GAPS_PER_STEP)
    stretches: list[list[ChartPoint[Figures]]] = []
    ends: list[int] = []
    for point in history.points:
        for period in point.reported:
            if not ends or period.since - ends[-1] >= min_gap_s:
                stretches.append([])
                ends.append(period.until)
            if not stretches[-1] or stretches[-1][-1].data is not point:
                stretches[-1].append(ChartPoint(period.since, point))
            ends[-1] = period.until

    points: list[ChartPoint[Figures]] = []
    for stretch, end in zip(stretches, ends, strict=True):
        last = stretch[-1]
        points += stretch
        if last.at < end - 1:
            points.append(ChartPoint(end - 1, last.data))
        points.append(ChartPoint(end, None))
    return points[:-1]  # A pushed point may yet continue the last stretch.


def with_gaps(points: Iterable[ChartPoint[DataT]], step_s: float) -> list[ChartPoint[DataT]]:
    """Put an empty point into each gap, so that no line is drawn across it."""
    longest_step_s = GAP_STEPS * step_s + GAP_SLACK_S
    result: list[ChartPoint[DataT]] = []
    for point in points:
        if result and point.at - result[-1].at > longest_step_s:
            result.append(ChartPoint(result[-1].at + step_s, None))
        result.append(point)
    return result
