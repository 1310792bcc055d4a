"""Reads a live twin as agents read real hosts."""

from collections import Counter
from collections.abc import Iterator

from twin.simulator.hardware import Engine, Fleet, Host
from twin.simulator.links import Link
from twin.simulator.live import LiveTwin, Work
from twin.simulator.lockstep import Lockstep
from twin.specs.sample import (
    EngineSample,
    GpuSample,
    InstanceSample,
    NicSample,
    NodeSample,
    Phases,
    ReadActivity,
    Sample,
)
from twin.specs.topology import NicRole
from twin.telemetry.histograms import histogram_of, lengths_of

LOOKS = 8
"""At the read queues in each interval: they change far faster than samples are taken."""


class Sampler:
    def __init__(self, twin: LiveTwin, boot_id: str) -> None:
        self.twin, self._boot_id = twin, boot_id
        self._totals: dict[object, float] = {}
        self._interval_s = 1.0
        self._reads: dict[str, ReadActivity] = {}

    def advance(self, interval_s: float, sequence: int, taken_at: float) -> Sample:
        """Runs the twin for `interval_s`, and reports on it."""
        twin, self._interval_s = self.twin, interval_s
        hosts = twin.prefill.hosts + twin.decode.hosts
        queued = dict.fromkeys(hosts, 0.0)
        for _ in range(LOOKS):
            twin.clock.run(until=twin.clock.now + interval_s / LOOKS)
            for host in hosts:
                queued[host] += host.queued_bytes(twin.clock.now) / LOOKS
        work, ttft_s = twin.take_work()
        done, lost = twin.log.take(), twin.faults.lost_nodes
        sides = (twin.prefill, twin.prefillers), (twin.decode, twin.decoders)
        nodes = [node for fleet, groups in sides for node in self._nodes(fleet, list(groups), queued)]
        instances = [*self._prefill_instances(work), *self._decode_instances(work)]
        return Sample(
            boot_id=self._boot_id,
            sequence=sequence,
            taken_at=taken_at,
            interval_s=interval_s,
            nodes=[node for node in nodes if node.name not in lost],
            instances=[each for each in instances if each.name not in twin.dispatcher.unhealthy],
            ttft=histogram_of(ttft_s),
            queued=twin.dispatcher.queue(),
            reads=self._reads,
            phases=Phases(requests=len(done.arrived_s), sums_s={k: v.sum() for k, v in done.phases_s()}),
        )

    def _rate(self, key: object, total: float) -> float:
        before, self._totals[key] = self._totals.get(key, 0), total
        return max(0, total - before) / self._interval_s

    def _link_rate(self, link: Link) -> float:
        return self._rate(link, link.carried_bytes(self.twin.clock.now))

    def _nodes(self, fleet: Fleet, groups: list[Lockstep], queued: dict[Host, float]) -> Iterator[NodeSample]:
        cost, tp = fleet.cost, fleet.cost.layout.tp
        collectives = [self._rate(group, group.collective_bytes) for group in groups]
        for number, host in enumerate(fleet.hosts):
            engines = fleet.engines[number * fleet.engines_per_host : (number + 1) * fleet.engines_per_host]
            shared = [collectives[engine.instance] * tp for engine in engines]
            rates: dict[NicRole, tuple[float, float]] = {
                "storage": (self._link_rate(host.storage_rx), self._link_rate(host.storage_tx)),
                "compute": (
                    sum(shared) + sum(self._link_rate(engine.push) for engine in engines),
                    sum(shared) + sum(self._link_rate(engine.pull) for engine in engines),
                ),
                "other": (0, 0),
            }
            speeds = {
                role: sum(n.speed_bytes_per_s for h in host.nodes for n in h.nics if n.role == role)
                for role in rates
            }
            used = [cost.weight_bytes + engine.hbm.used_bytes / tp for engine in engines for _ in range(tp)]
            busy = min(1, self._rate(host, host.storage_rx.busy_s(self.twin.clock.now)))
            reading = ReadActivity(bytes_per_s=rates["storage"][0] / len(host.nodes), busy=busy)
            self._reads |= dict.fromkeys((node.name for node in host.nodes), reading)
            fed = self._rate(host.buffer, host.fed_bytes) / len(host.nodes)
            for node in host.nodes:
                yield NodeSample(
                    name=node.name,
                    role=node.role,
                    nics=[
                        NicSample(
                            **dict(nic),
                            up=not (host.down and nic.role == "storage"),
                            rx_bytes_per_s=rates[nic.role][0] * nic.speed_bytes_per_s / speeds[nic.role],
                            tx_bytes_per_s=rates[nic.role][1] * nic.speed_bytes_per_s / speeds[nic.role],
                        )
                        for nic in node.nics
                    ],
                    gpus=[
                        GpuSample(
                            name=f"gpu{at}",
                            hbm_used_bytes=size,
                            hbm_total_bytes=cost.hardware.gpu.hbm_gib * 2**30,
                        )
                        for at, size in enumerate(used[: cost.hardware.gpus])
                    ],
                    read_queue_bytes=queued[host] / len(host.nodes),
                    kept_bytes_per_s=fed if node.role == "decode" else None,
                )

    def _prefill_instances(self, work: dict[Engine, Work]) -> Iterator[InstanceSample]:
        twin = self.twin
        loading = Counter(
            read.prefiller for host in twin.prefill.hosts + twin.decode.hosts for read in host.reads
        )
        for name, group in zip(twin.prefill.instance_names, twin.prefillers, strict=True):
            engines = [
                self._engine(engine, twin.prefill, work[engine]).model_copy(
                    update={
                        "waiting": loading[engine] + len(engine.ready) + len(engine.hbm.waiting),
                        "loading": loading[engine],
                        "running": group.in_pass(engine),
                        "prompt_tokens_per_s": sum(work[engine].prompt_tokens) / self._interval_s,
                        "prompt_lengths": lengths_of(work[engine].prompt_tokens),
                        "hit_tokens_per_s": {
                            k: v / self._interval_s for k, v in work[engine].hit_tokens.items()
                        },
                        "first_token": histogram_of(work[engine].first_token_s),
                        "storage_read": histogram_of(work[engine].storage_read_s),
                    }
                )
                for engine in group.engines
            ]
            yield InstanceSample(name=name, role="prefill", engines=engines)

    def _decode_instances(self, work: dict[Engine, Work]) -> Iterator[InstanceSample]:
        twin = self.twin
        for name, group in zip(twin.decode.instance_names, twin.decoders, strict=True):
            engines = [
                self._engine(engine, twin.decode, work[engine]).model_copy(
                    update={
                        "waiting": len(engine.hbm.waiting),
                        "running": group.sequences[engine.rank],
                        "generated_tokens_per_s": sum(work[engine].output_tokens) / self._interval_s,
                        "output_lengths": lengths_of(work[engine].output_tokens),
                        "failed_transfers_per_s": self._rate(engine, engine.failed_transfers),
                        "tpot": histogram_of(work[engine].tpot_s),
                    }
                )
                for engine in group.engines
            ]
            yield InstanceSample(name=name, role="decode", engines=engines)

    def _engine(self, engine: Engine, fleet: Fleet, work: Work) -> EngineSample:
        return EngineSample(
            rank=engine.rank,
            kv_usage=engine.hbm.held_share,
            kv_capacity_tokens=engine.hbm.capacity_bytes // max(1, fleet.cost.kv_bytes_per_token),
            requests_per_s=work.requests / self._interval_s,
        )
