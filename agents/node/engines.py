"""The engines that a node agent scrapes."""

import time
from collections.abc import Callable
from typing import Any

from agents.collectors.dialects import NAMES
from agents.collectors.engine import EngineReader
from agents.collectors.http import scrape
from agents.collectors.timed import Timed
from agents.node.discovery import Target
from agents.node.roster import Roster
from twin.specs.sample import EngineSample, InstanceSample

MOST_ENGINES = 512


class _Scraper(Timed[list[EngineSample]]):
    def __init__(self, url: str, interval_s: float) -> None:
        self.reader = EngineReader(interval_s)
        super().__init__(lambda: self.reader.read(scrape(url, NAMES)))


class Engines:
    def __init__(
        self,
        prefix: str,
        fixed: list[Target],
        finders: dict[str, Callable[[], list[Target]]],
        interval_s: float,
    ) -> None:
        self.finders = {name: Timed(find) for name, find in finders.items()}
        self._lists = {"": fixed}
        self._roster, self._interval_s = Roster(prefix), interval_s
        self._scrapers: dict[str, _Scraper] = {}

    def collectors(self) -> list[Timed[Any]]:
        """For the engines found so far. While a finder fails, its last list stands."""
        self._lists |= {name: each.value for name, each in self.finders.items() if each.value is not None}
        targets = [target for found in self._lists.values() for target in found][:MOST_ENGINES]
        self._members = self._roster.update(targets, time.monotonic())
        self._scrapers = {
            url: self._scrapers.get(url) or _Scraper(url, self._interval_s) for url, _, _ in targets
        }
        return [*self.finders.values(), *self._scrapers.values()]

    def fixed_names(self) -> set[str]:
        """Return the instances that were given by address. Those that a finder lists may be on any host."""
        addresses = {target.address for target in self._lists[""]}
        return {member.name for member in self._members if member.address in addresses}

    def sample(self) -> list[InstanceSample]:
        now = time.monotonic()
        return [
            member.sample(scraper.value, scraper.reader.restarts, scraper.health.detail, now)
            if (scraper := self._scrapers.get(member.address))
            else member.sample(None, 0, "", now)
            for member in self._members
        ]
