"""The engines that a node agent scrapes."""

import time
from collections.abc import Callable, Sequence

from agents.collectors.collector import Collector
from agents.collectors.dialects import NAMES
from agents.collectors.engine import EngineReader
from agents.collectors.http import scrape
from agents.node.discovery import EngineTarget, role_conflicts
from agents.node.instances import InstanceRegistry, ListedInstance
from twin.schema import MAX_DETAIL_CHARACTERS
from twin.specs.sample import CollectorHealth, EngineSample, InstanceSample

MAX_TARGETS = 512
Discover = Callable[[], list[EngineTarget]]


class EngineScraper(Collector[list[EngineSample]]):
    def __init__(self, url: str, interval_s: float) -> None:
        self.reader = EngineReader(interval_s)
        super().__init__(lambda: self.reader.read(scrape(url, NAMES)))


class EngineMonitor:
    """For each sample, call `update_targets`, run the discoverers and the scrapers, and call `sample`."""

    def __init__(
        self,
        name_prefix: str,
        static_targets: list[EngineTarget],
        discoverers: dict[str, Discover],
        interval_s: float,
    ) -> None:
        self.discoverers = {name: Collector(discover) for name, discover in discoverers.items()}
        self._static_targets = static_targets
        self._discovered: dict[str, list[EngineTarget]] = {}
        self._interval_s = interval_s
        self._registry = InstanceRegistry(name_prefix)
        self._instances: list[ListedInstance] = []
        self._scrapers: dict[str, EngineScraper] = {}
        self._role_conflicts: dict[str, str] = {}
        self._targets_left_out = 0

    @property
    def scrapers(self) -> list[EngineScraper]:
        return list(self._scrapers.values())

    def update_targets(self, of_pods: Sequence[EngineTarget] = ()) -> None:
        """Take up the engines that have been discovered. While a discoverer fails, its last list stands."""
        for name, discoverer in self.discoverers.items():
            latest = discoverer.value
            if latest is not None:
                self._discovered[name] = latest
        targets = [*self._static_targets, *of_pods]
        for discovered in self._discovered.values():
            targets += discovered
        self._role_conflicts = role_conflicts(targets)
        targets = [target for target in targets if target.address not in self._role_conflicts]
        # Of two listings of one address the later stands, so that must be the one that has a role.
        with_a_role = {target.address for target in targets if target.role}
        targets = [target for target in targets if target.role or target.address not in with_a_role]
        self._targets_left_out = max(0, len(targets) - MAX_TARGETS)
        targets = targets[:MAX_TARGETS]
        self._instances = self._registry.update(targets, time.monotonic())
        urls = [target.address for target in targets]
        self._scrapers = {
            url: self._scrapers.get(url) or EngineScraper(url, self._interval_s) for url in urls
        }

    def failures(self) -> dict[str, CollectorHealth]:
        """Return a failed collector for each reason for which engines are left out."""
        problems = {}
        if self._role_conflicts:
            problems["engine-roles"] = "; ".join(self._role_conflicts.values())
        if self._targets_left_out:
            problems["engine-count"] = (
                f"an agent scrapes at most {MAX_TARGETS} engines, so {self._targets_left_out} are left out; "
                "divide them among several agents"
            )
        return {
            name: CollectorHealth(state="failed", detail=problem[:MAX_DETAIL_CHARACTERS])
            for name, problem in problems.items()
        }

    def static_names(self) -> set[str]:
        """Return the instances that were given by address. A discovered one may be on any host."""
        addresses = {target.address for target in self._static_targets}
        return {instance.name for instance in self._instances if instance.address in addresses}

    def sample(self) -> list[InstanceSample]:
        now = time.monotonic()
        samples = []
        for instance in self._instances:
            scraper = self._scrapers.get(instance.address)
            if scraper is None:
                samples.append(instance.sample(now))
                continue
            sample = instance.sample(now, scraper.value, scraper.reader.restarts, scraper.health.detail)
            sample.role = sample.role or scraper.reader.role
            samples.append(sample)
        return samples
