"""A prefill instance with DRAM buffers packs its prompts into passes, and runs each one layer at a time."""

from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from simpy import Event

from twin.cost.batches import PrefillBatch
from twin.cost.packing import PassLimits, pack, reusable_tokens
from twin.scheduling.priority import Prioritised, enqueue
from twin.simulator.reference.links import Flow, Mover, Steps
from twin.simulator.reference.lockstep import SAME_INSTANT_S, LockstepGpus
from twin.simulator.reference.paths import RequestPath
from twin.simulator.reference.request import ReferenceRequest
from twin.simulator.reference.timeline import Track
from twin.specs.policy import Switches


@dataclass(eq=False)
class PendingPrompt(Prioritised):
    request: ReferenceRequest
    path: RequestPath
    input_tokens: int
    computed_tokens: int
    hbm_bytes: int
    first_token: Event
    sent: Event
    """This event fires once all the KV that has been sent so far has reached decode."""
    loads: list[Flow]
    """The prompt's next pass must bring these flows into HBM."""
    priority: int
    started: bool = False

    @property
    def is_computed(self) -> bool:
        return self.computed_tokens == self.input_tokens


class PrefillProcess:
    def __init__(self, gpus: LockstepGpus, switches: Switches, mover: Mover) -> None:
        self.env = gpus.env
        self.gpus = gpus
        self.cost = gpus.cost
        self.mover = mover
        self.loading = switches.loading
        self.limits = PassLimits.of(switches)
        self.class_overtakes = switches.class_overtakes
        self.queues = {engine: deque[PendingPrompt]() for engine in gpus.engines}
        self._has_work = self.env.event()
        self.env.process(self._run())

    def prefill(self, request: ReferenceRequest, path: RequestPath) -> Generator[Event, Any, Event]:
        """Take a request to its first token. Return the event that decode has the prompt's KV."""
        engine = path.prefiller
        prompt = PendingPrompt(
            request,
            path,
            input_tokens=request.input_tokens,
            computed_tokens=reusable_tokens(request.input_tokens, request.hit_tokens),
            hbm_bytes=request.input_tokens * self.cost.kv_bytes_per_token + self.cost.state_bytes,
            first_token=self.env.event(),
            sent=self.env.timeout(0),
            loads=path.loads,
            priority=request.priority,
        )
        if self.loading != "layerwise":
            yield engine.hbm.take(prompt.hbm_bytes)
            engine.prefix_cache.shrink_to(engine.hbm.free_bytes)
        if self.loading == "background":
            yield from self._load(prompt, "all layers")
        queue = self.queues[engine]
        enqueue(queue, prompt, self.class_overtakes, started=sum(each.started for each in queue))
        if not self._has_work.triggered:
            self._has_work.succeed()
        yield prompt.first_token
        return prompt.sent

    def _run(self) -> Steps:
        while True:
            if not any(self.queues.values()):
                self._has_work = self.env.event()
                yield self._has_work
            yield self.env.timeout(SAME_INSTANT_S)
            yield from self._run_pass()

    def _run_pass(self) -> Steps:
        batch, prompts = self._pack()
        if self.loading == "blocking":
            yield self.env.all_of([self.env.process(self._load(prompt, "all layers")) for prompt in prompts])

        yield from self._run_layers(batch, prompts)

        finished = [prompt for prompt in prompts if prompt.is_computed]
        for prompt in prompts:
            prompt.loads = self._reloads(prompt)
        for prompt in finished:
            if self.loading != "layerwise":
                prompt.sent = self.env.process(self._send_all_layers(prompt))
            prompt.first_token.succeed()
        if self.loading == "blocking":
            yield self.env.all_of([prompt.sent for prompt in finished])
        self.gpus.rest()

    def _run_layers(self, batch: PrefillBatch, prompts: list[PendingPrompt]) -> Steps:
        """With layerwise loading, layer n + 1 arrives and layer n - 1 leaves while layer n computes."""
        step = self.cost.prefill_pass(batch)
        layers = self.cost.layers
        streamed = prompts if self.loading == "layerwise" else []
        loaded = self._load_layer(streamed, 0)
        for layer in range(layers):
            yield loaded
            if layer + 1 < layers:
                loaded = self._load_layer(streamed, layer + 1)
            started_s = self.env.now
            yield from self.gpus.compute(step, share=1 / layers)
            for prompt in prompts:
                prompt.request.show(Track.COMPUTE, f"layer {layer}", started_s)
            for prompt in streamed:
                if prompt.is_computed:
                    prompt.sent = self.env.process(self._send_layer(prompt, layer, after=prompt.sent))

    def _pack(self) -> tuple[PrefillBatch, list[PendingPrompt]]:
        """Give each engine's first prompts a chunk each, and take those that it completes off the queue."""
        batch = PrefillBatch()
        prompts = []
        fullness = []
        for engine, queue in self.queues.items():
            packed = pack(self.cost, self.limits, queue)
            batch.add_engine(packed)
            for prompt, tokens in zip(queue, packed.chunks, strict=False):
                prompt.request.begin_prefill()
                prompt.started = True
                prompt.computed_tokens += tokens
                prompts.append(prompt)
            while queue and queue[0].is_computed:
                queue.popleft()
            leaves_work = queue or engine.hbm.has_queue
            fullness.append(1 if leaves_work else min(1, packed.prompts_s / self.limits.quota_s))
        self.gpus.work(on_prompts=True, fullness=fmean(fullness))
        return batch, prompts

    def _reloads(self, prompt: PendingPrompt) -> list[Flow]:
        """A prompt's KV stays in HBM between its passes. One that is too long for that is loaded again."""
        if prompt.hbm_bytes <= prompt.path.prefiller.hbm.capacity_bytes:
            return []
        return [prompt.path.reload.part(prompt.computed_tokens / prompt.input_tokens)]

    def _load_layer(self, prompts: list[PendingPrompt], layer: int) -> Event:
        loads = [self._load(prompt, f"layer {layer}", share=1 / self.cost.layers) for prompt in prompts]
        return self.env.all_of([self.env.process(load) for load in loads])

    def _load(self, prompt: PendingPrompt, name: str, share: float = 1) -> Steps:
        arrived = self.mover.move(flow.part(share) for flow in prompt.loads)
        yield from prompt.request.wait(arrived, Track.LOAD, name)

    def _send_layer(self, prompt: PendingPrompt, layer: int, after: Event) -> Steps:
        yield after
        arrived = self.mover.move([prompt.path.send.part(1 / self.cost.layers)])
        yield from prompt.request.wait(arrived, Track.SEND, f"layer {layer}")

    def _send_all_layers(self, prompt: PendingPrompt) -> Steps:
        yield from prompt.request.wait(self.mover.move([prompt.path.send]), Track.SEND, "all layers")
        prompt.path.prefiller.hbm.free(prompt.hbm_bytes)
