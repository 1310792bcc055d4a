"""A prefill instance: its engines each pack a batch, and all wait for the slowest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from twin.scheduling.quota import CHUNK_STEP_TOKENS, chunk_within
from twin.simulator.hardware import Engine
from twin.simulator.links import carry
from twin.simulator.lockstep import Lockstep
from twin.simulator.request import Request


@dataclass(slots=True)
class Batch:
    """One pass. The sizes and times are each the largest over the engines."""

    quota_s: float
    most_tokens: int
    prompt_token_s: float
    tokens: int = 0
    sequences: int = 0
    attention_s: float = 0
    all_tokens: int = 0
    streamed_s: float = 0
    """When the last KV that comes layer by layer has arrived."""
    loaded_s: float = 0
    """When the last KV that the pass must wait for has arrived."""
    fullness: float = 0
    """The mean share of their quota that the engines use; all of it for one that leaves work waiting."""
    finishing: list[tuple[Request, float]] = field(default_factory=list)
    """With the time at which the links will have taken each one's KV away, if it streams."""


class PrefillInstance(Lockstep):
    running = False
    _finishing: Sequence[tuple[Request, float]] = ()
    _busy_s = _busy_until_s = _fullness = 0.0

    def busy_s(self, now: float) -> float:
        """Time in passes, each weighed by how full it was: a pass with room to spare is not a limit."""
        return self._busy_s - self._fullness * max(0, self._busy_until_s - now)

    def in_pass(self, engine: Engine) -> int:
        """Its requests that the pass under way will finish."""
        return sum(request.prefiller is engine for request, _ in self._finishing)

    def _occupy(self, until_s: float, fullness: float) -> None:
        self._busy_until_s, self._fullness = until_s, fullness
        self._busy_s += self._fullness * (until_s - self.clock.now)

    def admit(self, request: Request) -> None:
        """Its cached KV is in a DRAM buffer, and decode has room to receive it."""
        request.computed_tokens = request.hit_tokens - (request.hit_tokens == request.input_tokens)
        request.prefill_started_s = -1
        if request.loading == "layerwise":
            self._enqueue(request)
        else:
            request.hbm_bytes = request.input_tokens * self.cost.kv_bytes_per_token + self.cost.state_bytes
            request.prefiller.hbm.take(request.hbm_bytes, self._load, request)

    def _load(self, request: Request) -> None:
        engine = request.prefiller
        engine.cache.shrink(engine.hbm.capacity_bytes - engine.hbm.used_bytes)
        if request.loading == "background":
            self.clock.at(
                carry(request.inbound, request.inbound_bytes, self.clock.now, engine.alone_s_per_byte),
                self._enqueue,
                request,
            )
        else:
            self._enqueue(request)

    def _enqueue(self, request: Request) -> None:
        request.prefiller.ready.append(request)
        if (
            not self.running
        ):  # as an event, so that requests that are ready at the same instant share the pass
            self.running = True
            self.clock.at(self.clock.now, self._run_pass, None)

    def _run_pass(self, _: None) -> None:
        now, cost = self.clock.now, self.cost
        switches = self.twin.dispatcher.plan.switches
        limits = switches.quota_s or inf, switches.batch_tokens, cost.calibration.prompt_token_s
        batch = Batch(*limits, streamed_s=now, loaded_s=now)
        for engine in self.engines:
            if engine.ready:
                self._pack(engine, batch)
        self._finishing = batch.finishing
        if not batch.all_tokens:
            self.running = False
            return
        forward = cost.prefill(batch.tokens, batch.all_tokens, batch.sequences)
        compute_s = forward.seconds + batch.attention_s
        compute_s *= self.slowdown
        if forward.nic_collectives:
            if now >= self.share_again_s:
                self.share_nics()
            self.collective_bytes += forward.nic_bytes
            compute_s += forward.nic_collectives * self.collective_wait_s

        # A pipeline of two stages: the slower one runs through, and the other adds one layer's time.
        stream_s = batch.streamed_s - now
        end_s = batch.loaded_s + max(compute_s, stream_s) + min(compute_s, stream_s) / cost.layers
        self._occupy(end_s, batch.fullness)
        self.clock.at(end_s, self._end_pass, (now, batch))

    def _pack(self, engine: Engine, batch: Batch) -> None:
        """First come, first served, up to the quota. The request that overflows it gives a chunk."""
        now, cost, ready = self.clock.now, self.cost, engine.ready
        quota_s, batch_tokens, prefill_s = batch.quota_s, batch.most_tokens, cost.attention.prefill_s
        tokens = sequences = 0
        attention_s = host_s = 0.0
        while ready:
            request = ready[0]
            cached = request.computed_tokens
            left = request.input_tokens - cached
            new = left if tokens + left <= batch_tokens else batch_tokens - tokens
            seconds = prefill_s(cached, new)
            if attention_s + seconds > quota_s:
                fitting = chunk_within(prefill_s, cached, new, quota_s - attention_s)
                # An empty pass takes one step whatever it costs, so that every prompt gets through.
                new = fitting if sequences else max(fitting, min(new, CHUNK_STEP_TOKENS))
                seconds = prefill_s(cached, new)
            if not new:
                break
            if request.prefill_started_s < 0:
                request.prefill_started_s = now
                host_s += request.input_tokens * batch.prompt_token_s
                self._bring_in(request, request.inbound_bytes, batch)
            elif request.prompt_bytes * engine.copies > engine.hbm.capacity_bytes:  # too long to have stayed
                self._bring_in(request, request.prompt_bytes * cached / request.input_tokens, batch)
            tokens, sequences, attention_s = tokens + new, sequences + 1, attention_s + seconds
            request.computed_tokens += new
            if new < left:
                break
            ready.popleft()
            batch.finishing.append((request, self._send(request) if request.loading == "layerwise" else 0))

        batch.all_tokens += tokens
        if tokens > batch.tokens:
            batch.tokens = tokens
        if sequences > batch.sequences:
            batch.sequences = sequences
        if attention_s + host_s > batch.attention_s:
            batch.attention_s = attention_s + host_s
        used = 1 if ready or engine.hbm.waiting else (attention_s + host_s) / quota_s
        batch.fullness += (used if used < 1 else 1) / len(self.engines)

    def _bring_in(self, request: Request, size: float, batch: Batch) -> None:
        if request.loading == "background":
            return
        arrived_s = carry(request.inbound, size, self.clock.now, request.prefiller.alone_s_per_byte)
        if request.loading == "blocking":
            batch.loaded_s = max(batch.loaded_s, arrived_s)
        elif arrived_s > batch.streamed_s:
            batch.streamed_s = arrived_s

    def _send(self, request: Request) -> float:
        engine, size = request.prefiller, request.outbound_bytes
        while (
            self.twin.transfer_failure and self.twin.random.random() < self.twin.transfer_failure
        ):  # and is sent again
            request.decoder.failed_transfers += 1
            size += request.outbound_bytes
        return carry(request.outbound, size, self.clock.now, engine.alone_s_per_byte / engine.copies)

    def _end_pass(self, started: tuple[float, Batch]) -> None:
        started_s, batch = started
        now = resume_s = self.clock.now
        for request, sent_s in batch.finishing:
            if request.loading == "layerwise":  # the last layer leaves only after it is computed
                last_layer_s = now + (sent_s - started_s) / self.cost.layers
                sent_s = sent_s if sent_s > last_layer_s else last_layer_s
            else:
                sent_s = self._send(request)
                self.clock.at(sent_s, request.prefiller.hbm.free, request.hbm_bytes)
                if request.loading == "blocking":
                    resume_s = max(resume_s, sent_s)
            self.twin.prefilled(request, sent_s)
        self.twin.dispatch()
        self._occupy(resume_s, batch.fullness)
        self.clock.at(resume_s, self._run_pass, None)
