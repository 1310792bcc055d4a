"""A cluster's present, kept up to date sample by sample. All of its state can be stored as JSON."""

from math import exp

from twin.scheduling.capabilities import Outages
from twin.specs.sample import DECODE_READS, ENGINES, READ_ENDS, Message, Sample
from twin.telemetry.diagnosis import Diagnosis, Evidence, diagnose
from twin.telemetry.figures import Figures, figures_of
from twin.telemetry.tally import Tally, add_into, quotient, seconds_of, tally_of
from twin.telemetry.views import InstanceView, NodeView, Seen, view_instance, view_node

PRESENT_S = 3
EVIDENCE_S = 10
USUAL_S = 3600
FORGET_AFTER_S = 24 * 3600
MOST_VIEWS = 8192


class Status(Figures):
    """The figures are over the last few seconds that every live source has reported."""

    at: float | None
    diagnosis: Diagnosis
    nodes: list[NodeView]
    instances: list[InstanceView]
    failed_collectors: dict[str, str]
    """Those that belong to no node, by source and name."""


class SourceView(Seen):
    failed_collectors: dict[str, str] = {}


class ClusterState(Message):
    sources: dict[str, SourceView] = {}
    nodes: dict[str, NodeView] = {}
    instances: dict[str, InstanceView] = {}
    seconds: dict[int, Tally] = {}
    usual_hit_tokens: float = 0
    usual_prompt_tokens: float = 0
    usual_at: float = 0

    def add(self, source: str, sample: Sample, at: float) -> Tally:
        """`at` is when it was taken, by the caller's clock. Returns its tally."""
        tally, interval_s = tally_of(sample), sample.interval_s
        if source in self.sources and at < self.sources[source].at:
            return tally
        failed = {
            f"{source} {name}": it.detail for name, it in sample.collectors.items() if it.state == "failed"
        }
        self.sources[source] = SourceView(at=at, interval_s=interval_s, failed_collectors=failed)
        for second in seconds_of(sample, at)[-6 * EVIDENCE_S :]:
            add_into(self.seconds.setdefault(second, {}), tally)
        for node in sample.nodes:
            self.nodes[node.name] = view_node(node, source, at, interval_s, self.nodes.get(node.name))
        for name, reading in sample.reads.items():
            if view := self.nodes.get(name):
                view.bandwidth = view.bandwidth.after(reading.bytes_per_s, reading.busy, interval_s)
        for node in sample.nodes:
            if node.name in sample.reads:
                self.nodes[node.name].take_reads(sample.reads[node.name], node.read_queue_bytes)
        for instance in sample.instances:
            self.instances[instance.name] = view_instance(
                instance, source, at, interval_s, self.instances.get(instance.name)
            )

        kept, self.usual_at = exp(-max(0, at - self.usual_at) / USUAL_S), max(at, self.usual_at)
        hits, prompts = (
            sum(tally.get(f"{role}.{key}", 0) for role in ("prefill", "other")) for key in ("hit", "hit/")
        )
        self.usual_hit_tokens = kept * self.usual_hit_tokens + hits * interval_s
        self.usual_prompt_tokens = kept * self.usual_prompt_tokens + prompts * interval_s
        if sample.final:
            self.drop(source)
        return tally

    def complete_until(self, now: float) -> int | None:
        return min((round(seen.at) for seen in self.sources.values() if not seen.is_stale(now)), default=None)

    def failure(self, collector: str, now: float) -> str | None:
        """What a live source says is wrong with one of its own collectors."""
        live = ((name, seen) for name, seen in self.sources.items() if not seen.is_stale(now))
        return next(
            filter(None, (seen.failed_collectors.get(f"{name} {collector}") for name, seen in live)), None
        )

    def outages(self, now: float) -> Outages:
        """Return what the live gateways have found not to work."""
        return Outages(decode_reads=self.failure(DECODE_READS, now), read_ends=self.failure(READ_ENDS, now))

    def forget(self, now: float) -> None:
        oldest = (self.complete_until(now) or now) - EVIDENCE_S
        self.seconds = {second: tally for second, tally in self.seconds.items() if second >= oldest}
        for views in self.sources, self.nodes, self.instances:
            newest_first = sorted(((seen.at, name) for name, seen in views.items()), reverse=True)
            for place, (at, name) in enumerate(newest_first):
                if place >= MOST_VIEWS or now - at > FORGET_AFTER_S:
                    del views[name]

    def drop(self, source: str) -> None:
        """With its nodes and instances."""
        self.sources.pop(source, None)
        self.nodes = {name: node for name, node in self.nodes.items() if node.source != source}
        self.instances = {name: each for name, each in self.instances.items() if each.source != source}

    def figures(self, now: float, window_s: int) -> Figures:
        until = self.complete_until(now) or 0
        parts = [self.seconds[second] for second in range(until - window_s, until) if second in self.seconds]
        total: Tally = {}
        for part in parts:
            add_into(total, part)
        return figures_of(total, len(parts))

    def diagnosis(self, now: float) -> Diagnosis:
        usual = quotient(self.usual_hit_tokens, self.usual_prompt_tokens)
        figures = self.figures(now, EVIDENCE_S)
        return diagnose(Evidence(figures, *self._views(now), usual, self.failure(ENGINES, now)))

    def _views(self, now: float) -> tuple[list[NodeView], list[InstanceView]]:
        """Whatever has fallen silent is stale, and shows no figures."""
        return (
            [_silent_node(node) if node.is_stale(now) else node for node in self.nodes.values()],
            [_silent_instance(each) if each.is_stale(now) else each for each in self.instances.values()],
        )

    def status(self, now: float) -> Status:
        nodes, instances = self._views(now)
        return Status(
            **dict(self.figures(now, PRESENT_S)),
            at=self.complete_until(now),
            diagnosis=self.diagnosis(now),
            nodes=sorted(nodes, key=_order),
            instances=[each.model_copy(update={"paces": {}}) for each in sorted(instances, key=_order)],
            failed_collectors={
                name: detail
                for seen in self.sources.values()
                for name, detail in seen.failed_collectors.items()
                if not seen.is_stale(now)
            },
        )


def _order(view: NodeView | InstanceView) -> tuple[bool, int, str]:
    return view.role != "prefill", len(view.name), view.name


def _silent_node(node: NodeView) -> NodeView:
    return NodeView(
        **node.model_dump(include={"name", "source", "role", "at", "interval_s", "gpus"}), stale=True
    )


def _silent_instance(instance: InstanceView) -> InstanceView:
    lasting = instance.model_dump(
        include={"name", "source", "role", "at", "interval_s", "first_seen_at", "restarts"}
    )
    return InstanceView(**lasting, state="retired" if instance.state == "retired" else "stale")
