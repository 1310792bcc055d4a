"""Reads a fleet as it is now, from each target's newest scrapes, however late those come."""

from agents.node.instances import InstanceRegistry
from agents.prometheus.assembly import assemble
from agents.prometheus.client import PrometheusClient
from agents.prometheus.finder import TargetFinder
from agents.prometheus.presence import FleetPresence
from agents.prometheus.scrape_log import SHARD_SKEW_S, ScrapeLog, Span
from agents.prometheus.target import PoolTarget, ScrapeTarget, SourceConfig
from twin.specs.sample import ROUTER, CollectorHealth, Sample


class FleetReader:
    def __init__(self, prometheus: PrometheusClient, config: SourceConfig, name: str, step_s: int) -> None:
        self.presence = FleetPresence()
        self._prometheus = prometheus
        self._finder = TargetFinder(prometheus, config)
        self._config = config
        self._step_s = step_s
        self._targets: dict[PoolTarget, ScrapeTarget] = {}
        self._registry = InstanceRegistry(name)
        self._has_read = False
        self._has_seen_a_router = False

    def sample(self, at: int) -> Sample:
        """Return the newest figures that are known at `at`, by Prometheus's clock, as a step's sample."""
        listing = self._finder.current(at) if self._has_read else self._finder.current_or_down(at)
        logs = self._finder.logs(listing, Span(at - self._step_s, at), at, self._is_enough)
        is_up = self._prometheus.up({key for _, key in [*logs, *self.presence.targets]}, at)
        self._has_read = True
        self.presence.update(logs, is_up, at)
        watched = self._watched_nodes()
        self._read_targets(logs)
        sample = assemble(self._targets, self._registry, at, self._step_s)
        departed_nodes = sorted(watched - self._watched_nodes())
        return sample.model_copy(
            update={"departed_nodes": departed_nodes, "collectors": self._router_health()}
        )

    def _is_enough(self, identity: PoolTarget, scrape_log: ScrapeLog) -> bool:
        """Say whether the log holds a step, and goes far enough back to show series that lag behind it."""
        presence = self.presence.targets.get(identity)
        if presence and scrape_log.oldest_at > presence.complete_until(presence.heard_at):
            return False
        needed_s = max(self._step_s, scrape_log.interval_s) + SHARD_SKEW_S
        return scrape_log.complete_until - scrape_log.oldest_at >= needed_s

    def _read_targets(self, logs: dict[PoolTarget, ScrapeLog]) -> None:
        """Drop the targets that have left, and clear the figures of those that do not answer."""
        targets = {}
        for identity, presence in self.presence.targets.items():
            if presence.left_at:
                continue
            target = self._targets.get(identity) or ScrapeTarget(identity, self._config, self._step_s)
            if scrape_log := logs.get(identity):
                target.read(scrape_log, scrape_log.latest_span(self._step_s))
            if not presence.answers:
                target.clear_figures()
            target.down_since = presence.newest_at if presence.is_down else None
            targets[identity] = target
            if identity.role is None:
                self._has_seen_a_router = True
        self._targets = targets

    def _router_health(self) -> dict[str, CollectorHealth]:
        """Say whether any replica of the router answers. Some have no histogram until their first request."""
        if not self._has_seen_a_router:
            return {}
        if any(target.answers for target in self._targets.values() if target.role is None):
            return {ROUTER: CollectorHealth(state="ok")}
        return {ROUTER: CollectorHealth(state="failed", detail="Prometheus has no fresh scrape of it")}

    def _watched_nodes(self) -> set[str]:
        """Return the nodes that Prometheus has a target on, whether or not that target answers."""
        return {target.node_name for target in self._targets.values() if target.node_name}
