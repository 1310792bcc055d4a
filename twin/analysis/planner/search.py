"""Screens every layout, simulates the most promising, and lets each result correct the screen."""

from collections.abc import Callable
from functools import partial
from math import ceil

import numpy as np

from twin.analysis.planner.answer import Answer, Choice
from twin.analysis.planner.confirm import confirm
from twin.analysis.planner.screen import Screen
from twin.errors import InputError
from twin.specs.sizing import MAX_GPUS, HardwareOffer, PlannerInput
from twin.specs.traffic import MeanRequest
from twin.workloads.load import mean_request
from twin.workloads.summary import as_generated

TRIES = 10
"""For the answer itself. Each smaller size on the front gets one."""
SMALLER = (0.75, 0.5, 0.25)
WORTH_A_TRY, TIE = 0.95, 0.98
"""Of the best so far: what a layout must promise, as corrections can overshoot; and what is as good."""
CLOSE_CALL = 0.15
"""About the twin's error in the ratio between two GPUs."""


def plan(sizing: PlannerInput, progress: Callable[[float], None] = lambda share: None) -> Answer:
    scenario, longest_tokens, notes = as_generated(sizing.scenario)
    sizing, demand = sizing.model_copy(update={"scenario": scenario}), mean_request(scenario)
    offers = sizing.offers or (HardwareOffer(hardware=scenario.cluster.decode.hardware),)
    searches = []
    for number, offer in enumerate(offers):
        report = partial(lambda done, share: progress((done + share) / len(offers)), number)
        searches.append(search := Search(sizing, offer, demand, longest_tokens, report))
        search.run()
        if not search.best():
            notes.append(f"{offer.hardware.preset or 'custom'}: {search.why_none()}.")
    if not any(len(search.screen) for search in searches):
        raise InputError(" ".join(notes[-len(offers) :]))
    found = [choice for search in searches for choice in search.found]
    winners = sorted(
        filter(None, (search.best() for search in searches)), key=lambda choice: choice.unit_cost
    )
    if sizing.requests_per_s:
        winners.sort(key=lambda choice: choice.hourly)
    verdict, close = _verdict(sizing, winners)
    return Answer(
        verdict=verdict,
        best=winners[0] if winners else None,
        front=_front(found, winners[0] if winners else None),
        by_hardware=winners,
        too_close_to_call=close,
        screened=sum(len(search.screen) for search in searches),
        simulated=sum(len(search.tried) for search in searches),
        notes=[
            f"Rates leave {sizing.headroom:.0%} headroom, and every layout holds {longest_tokens:,} tokens.",
            *notes,
            *dict.fromkeys(warning for search in searches for warning in search.warnings),
        ],
    )


class Search:
    """Over one kind of hardware."""

    def __init__(
        self,
        sizing: PlannerInput,
        offer: HardwareOffer,
        demand: MeanRequest,
        longest_tokens: int,
        progress: Callable[[float], None],
    ) -> None:
        self._sizing, self._offer, self._demand, self._progress = sizing, offer, demand, progress
        self._needed = (sizing.requests_per_s or 0) / (1 - sizing.headroom)
        self._longest_tokens, gpus = longest_tokens, sizing.gpus or 128
        self.screen = Screen(sizing, offer, demand, longest_tokens, gpus)
        while (
            not sizing.gpus
            and gpus < MAX_GPUS
            and self.screen.requests_per_s.max(initial=0) < 2 * self._needed
        ):
            self.screen = Screen(sizing, offer, demand, longest_tokens, gpus := 2 * gpus)
        self._most_gpus = gpus
        self.tried: set[int] = set()
        self.found: list[Choice] = []
        self.warnings: list[str] = []

    def run(self) -> None:
        for attempt in range(2 * TRIES):
            if (attempt >= TRIES and self.best()) or (index := self._most_promising(attempt)) is None:
                break
            self._simulate(index)
        best = self.best()
        for share in SMALLER if best else ():
            if best and (index := self._fastest(ceil(share * best.gpus))) is not None:
                self._simulate(index)

    def best(self) -> Choice | None:
        """The cheapest that meets the target. With none, the cheapest of those that tie for the fastest."""
        fastest = max((choice.requests_per_s for choice in self.found), default=0)
        enough = [c for c in self.found if c.requests_per_s >= (self._sizing.requests_per_s or TIE * fastest)]
        return min(enough, key=lambda choice: (choice.hourly, -choice.requests_per_s), default=None)

    def why_none(self) -> str:
        within = f"no layout of up to {self._most_gpus:,} GPUs"
        if not len(self.screen):
            return (
                f"{within} holds the model with a request of {self._longest_tokens:,} tokens, "
                "in a precision that the GPU has, and serves even one within the SLO"
            )
        return f"{within} was found to serve {'that rate' if self._needed else 'any load'} within the SLO"

    def _most_promising(self, attempt: int) -> int | None:
        best, screen = self.best(), self.screen
        if not self._needed:
            index = self._fastest(self._most_gpus)
            served = max((each.requests_per_s for each in self.found), default=0) / (
                1 - self._sizing.headroom
            )
            return (
                index if index is not None and screen.requests_per_s[index] > WORTH_A_TRY * served else None
            )
        margin = 1.1 ** max(0, attempt - 2) if best is None else 1  # the closed form keeps promising too much
        able = self._untried() & (screen.requests_per_s >= margin * self._needed)
        able &= screen.hourly < (best.hourly - 1e-9 if best else np.inf)
        if not able.any():
            return None if self.found else self._fastest(self._most_gpus)
        return int(np.lexsort((-screen.slack, -screen.requests_per_s, screen.hourly, ~able))[0])

    def _fastest(self, most_gpus: int) -> int | None:
        screen = self.screen
        able = self._untried() & (screen.gpus <= most_gpus) & (screen.requests_per_s > 0)
        order = np.lexsort((-screen.slack, screen.hourly, -screen.requests_per_s, ~able))
        return int(order[0]) if able.any() else None

    def _untried(self) -> np.typing.NDArray[np.bool_]:
        return ~np.isin(np.arange(len(self.screen)), list(self.tried))

    def _simulate(self, index: int) -> None:
        screen, done, runs = self.screen, len(self.tried), TRIES + len(SMALLER)
        self.tried.add(index)
        outcome = confirm(
            screen.scenario(index),
            self._demand,
            gpus=int(screen.gpus[index]),
            cost_per_hour=float(screen.hourly[index]) if self._offer.gpu_hour else None,
            headroom=self._sizing.headroom,
            progress=lambda share: self._progress(min(1, (done + share) / runs)),
        )
        screen.correct(index, outcome.requests_per_s, outcome.limit)
        self.found += filter(None, [outcome.choice])
        self.warnings = self.warnings or outcome.warnings


def _front(found: list[Choice], best: Choice | None) -> list[Choice]:
    front: list[Choice] = []
    for choice in sorted(found, key=lambda choice: (choice.hourly, -choice.requests_per_s)):
        if not front or (1 if choice is best else TIE) * choice.requests_per_s > front[-1].requests_per_s:
            front.append(choice)
    return front


def _verdict(sizing: PlannerInput, winners: list[Choice]) -> tuple[str, bool]:
    if not winners:
        return "No layout was found that does it.", False
    best = winners[0]
    verdict = (
        f"{best.gpus} GPUs of {best.hardware} serve {best.requests_per_s:,.1f} requests a second, "
        f"with prefill on {best.sides['prefill']} and decode on {best.sides['decode']}."
    )
    if len(winners) == 1:
        return verdict, False
    rival, what = winners[1], "cost" if best.cost_per_hour else "GPU time"
    more = (rival.hourly / best.hourly if sizing.requests_per_s else rival.unit_cost / best.unit_cost) - 1
    if more < CLOSE_CALL:
        return f"{verdict} {rival.hardware} is within {more:.0%} in {what}, which is too close to call.", True
    return f"{verdict} {rival.hardware} takes {more:.0%} more in {what}.", False
