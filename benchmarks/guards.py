"""Both kinds of a guard's error, over seeded incidents in the twin. All of it is simulated.

    python -m benchmarks.guards [--seeds FIRST COUNT] [--guard-s 120]

Each incident is simulated twice, with the change and without it. The second run says what the change really
did, and the guard sees only the first.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import inf
from statistics import median
from typing import Literal, NamedTuple

from benchmarks.common import markdown_table
from benchmarks.guard_incidents import FAMILIES, GUARD_S, STEP_S, Incident, Recording, draw, record
from twin.analysis.guard_forecast import forecast
from twin.analysis.observation import Observation, observe
from twin.control.declaration import declaration_of
from twin.control.guards import find_regression
from twin.control.guards.findings import Forecast, Verdict
from twin.control.guards.outcomes import OVERTIME_S, Ending, forecast_interval_s, rollback
from twin.control.guards.readings import BASELINE_S, MIN_READING_S, SETTLING_S, joined, reading_of
from twin.control.guards.trend import Trend
from twin.control.guards.watch import Watch

HELD_OUT_SEEDS = (20_000, 300)
"""The guard was designed on lower seeds."""
TRUTH_FROM_S = 60
"""What a change really did is measured from this long after it until the end of the recording."""
CLEAR_FACTOR = 1.5
NOISE_FACTOR = 1.1
FORECAST_DELAY_S = 15
"""A worker is taken to deliver a forecast this long after the guard first wants it."""

Effect = Literal["good", "neutral", "marginal", "bad at first", "bad"]
Forecaster = Callable[[float], Forecast | None]


class Ended(NamedTuple):
    ending: Ending
    at_s: float


class Trial(NamedTuple):
    incident: Incident
    effect: Effect
    by_guard: dict[str, Ended]


def effect_of(incident: Incident, changed: Recording, unchanged: Recording) -> Effect:
    """Compare the two runs by how far each is over the SLO. Within the SLO, all latencies are as good.

    A change that does harm only at first, as by moving agents off their caches, is an error neither way.
    """
    declaration = declaration_of(incident.definition())

    def slo_multiple(recording: Recording, since: float, until: float) -> float:
        metrics = reading_of(joined(recording.steps_between(since, until)), declaration).metrics
        multiples = [each.value_s / each.limit_s for each in metrics.latencies(declaration.slo).values()]
        return max(1, max(multiples, default=inf))

    ratio = slo_multiple(changed, TRUTH_FROM_S, inf) / slo_multiple(unchanged, TRUTH_FROM_S, inf)
    if ratio > CLEAR_FACTOR:
        return "bad"
    if slo_multiple(changed, 0, TRUTH_FROM_S) > CLEAR_FACTOR * slo_multiple(unchanged, 0, TRUTH_FROM_S):
        return "bad at first"
    if ratio > NOISE_FACTOR:
        return "marginal"
    return "good" if ratio < 1 / CLEAR_FACTOR else "neutral"


def forecast_at(incident: Incident, recording: Recording, now: float) -> Forecast | None:
    def observe_since(since: float) -> Observation:
        window = joined(recording.steps_between(since, now))
        speeds = recording.speeds[now]
        return observe(incident.definition(), incident.new, window.aggregate, window.seconds, speeds)

    return forecast(observe_since, incident.old, SETTLING_S, now)


def run_guard(incident: Incident, recording: Recording, guard_s: int, forecaster: Forecaster | None) -> Ended:
    """Review the change at each step, as the tick does."""
    declaration = declaration_of(incident.definition())
    trend = Trend.of(recording.steps_between(-BASELINE_S, 0), declaration)
    assert trend, "The cluster served nothing before the change."
    watch = Watch(2, 0, guard_s, trend, declaration, recording.steps_between)
    latest_forecast = None
    forecast_due = inf
    asked_at = -inf
    for now in range(STEP_S, guard_s + OVERTIME_S + 1, STEP_S):
        if forecaster and now >= forecast_due:
            latest_forecast = forecaster(now - STEP_S)
            forecast_due = inf
        finding = watch.finding(now, latest_forecast)
        if finding.verdict is Verdict.WORSE:
            return Ended(rollback(watch.revision, finding), now)
        if finding.misses_slo and now - asked_at >= forecast_interval_s(now):
            asked_at = now
            forecast_due = now + FORECAST_DELAY_S
        if now >= guard_s and (ending := watch.conclude(finding, now, now < guard_s + OVERTIME_S)):
            return Ended(ending, now)
    raise AssertionError("A guard must end when its overtime does.")


def run_simple_rule(incident: Incident, recording: Recording, guard_s: int) -> Ended:
    """For comparison, roll back as soon as one reading is over the SLO and the last minute's mean."""
    declaration = declaration_of(incident.definition())
    before = reading_of(joined(recording.steps_between(-BASELINE_S, 0)), declaration).metrics
    for now in range(MIN_READING_S, guard_s + 1, STEP_S):
        after = reading_of(joined(recording.steps_between(now - MIN_READING_S, now)), declaration).metrics
        if regression := find_regression(before, after, declaration.slo):
            return Ended(Ending("rolled back", regression), now)
    return Ended(Ending("kept", ""), guard_s)


def trial(seed: int, guard_s: int = GUARD_S) -> Trial:
    incident = draw(seed)
    changed = record(incident, is_changed=True)
    by_guard = {
        "the guard": run_guard(incident, changed, guard_s, partial(forecast_at, incident, changed)),
        "the guard, with no twin": run_guard(incident, changed, guard_s, None),
        "a comparison with the last minute": run_simple_rule(incident, changed, guard_s),
    }
    return Trial(incident, effect_of(incident, changed, record(incident, is_changed=False)), by_guard)


def error_cells(trials: list[Trial], guard: str) -> list[str]:
    def endings(*effects: Effect) -> list[Ended]:
        return [each.by_guard[guard] for each in trials if each.effect in effects]

    def share(ended: list[Ended], outcome: str) -> str:
        return f"{sum(each.ending.outcome == outcome for each in ended)} of {len(ended)}"

    bad = endings("bad")
    times_s = [each.at_s for each in bad if each.ending.outcome == "rolled back"]
    return [
        share(endings("good"), "rolled back"),
        share(endings("neutral"), "rolled back"),
        share(bad, "kept"),
        share(bad, "unverified"),
        share(endings("good", "neutral"), "unverified"),
        f"{median(times_s):.0f} s" if times_s else "",
    ]


def report(trials: list[Trial]) -> str:
    headings = [
        "",
        "good, rolled back",
        "neutral, rolled back",
        "bad, kept",
        "bad, unverified",
        "good or neutral, unverified",
        "median time to roll back",
    ]
    rows = [[guard, *error_cells(trials, guard)] for guard in trials[0].by_guard]
    for setting in sorted({each.incident.setting for each in trials}):
        chosen = [each for each in trials if each.incident.setting == setting]
        rows.append([f"the guard: {setting}", *error_cells(chosen, "the guard")])
    for family in FAMILIES:
        chosen = [each for each in trials if each.incident.family == family]
        rows.append([f"the guard: {family}", *error_cells(chosen, "the guard")])
    lines = [markdown_table(headings, rows), ""]
    for effect in ("marginal", "bad at first"):
        outcomes = [each.by_guard["the guard"].ending.outcome for each in trials if each.effect == effect]
        lines.append(
            f"The guard rolled back {outcomes.count('rolled back')} of {len(outcomes)} that were {effect}."
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=HELD_OUT_SEEDS, metavar=("FIRST", "COUNT"))
    parser.add_argument("--guard-s", type=int, default=GUARD_S, choices=range(15, GUARD_S + 1, STEP_S))
    options = parser.parse_args()
    first, count = options.seeds
    with ProcessPoolExecutor() as workers:
        print(report(list(workers.map(partial(trial, guard_s=options.guard_s), range(first, first + count)))))


if __name__ == "__main__":
    main()
