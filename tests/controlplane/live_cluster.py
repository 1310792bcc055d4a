"""A simulated cluster runs against the control plane in one process, on a clock that the test moves."""

from datetime import UTC, datetime

from django.utils import timezone

from controlplane.clusters import rows
from controlplane.telemetry.ingest import Incoming, store
from twin.simulator.live import LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.plan import Plan


class LiveCluster:
    """The twin has warmed up, and has reported for a minute."""

    def __init__(self, cluster, clock, monkeypatch, warm_up_s=50):
        monkeypatch.setattr(timezone, "now", lambda: datetime.fromtimestamp(clock.now, UTC))
        self._cluster = cluster
        self._clock = clock
        self._source = cluster.sources.create(name="twin", kind="twin")
        clock.tick(2000)
        definition = rows.definition(cluster)
        self.twin = LiveTwin(definition.cluster, definition.topology(), self._plan(), definition.workload)
        self._sampler = Sampler(self.twin, "boot")
        self._sampler.advance(warm_up_s, 1, 0)
        self.run(60)

    def run(self, seconds, step_s=5):
        for _ in range(seconds // step_s):
            self.deliver(self.run_unheard(step_s, step_s))
            self._clock.tick(0)
            self.twin.follow(self._plan())

    def run_unheard(self, seconds, step_s=5):
        """Run with no tick, and return the samples that an agent would spool."""
        samples = []
        for _ in range(seconds // step_s):
            self._clock.now += step_s
            samples.append(self._sampler.advance(step_s, int(self._clock.now), self._clock.now))
        return samples

    def deliver(self, samples):
        store([Incoming.of(self._source.pk, sample, 0) for sample in samples])

    def _plan(self):
        return Plan.model_validate(self._cluster.plans.first().plan)
