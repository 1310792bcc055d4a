"""The connector's copy in vLLM's scheduler: it answers the scheduler's questions, and never waits for KV."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.metrics.cache_hit_source import CacheHitSource
from vllm.v1.request import Request

from twinpath_connector.engine.load import FoundPrefix, PrefixLoad
from twinpath_connector.engine.metadata import LayerwiseLoad, StepMetadata
from twinpath_connector.engine.params import FIELD, ConnectorReply, RequestParams
from twinpath_connector.engine.pins import BlockPins
from twinpath_connector.engine.quarantine import Quarantine
from twinpath_connector.engine.runtime import PlaneRuntime
from twinpath_connector.engine.saves import BlockSaver
from twinpath_connector.engine.tracked import PrefixSearch, TrackedRequest
from twinpath_connector.stats import LoadPath

IDLE_WAIT_S = 0.01
"""While it only waits for KV, vLLM would step a thousand times a second. Each empty step sleeps this long."""


class _StreamInFlight(NamedTuple):
    tracked: TrackedRequest
    block_ids: list[int]
    loaded: Future[int]


class _DeferredAction(NamedTuple):
    due_step: int
    """The action runs when vLLM is about to schedule the step of this number."""
    run: Callable[[], object]


class SchedulerSide:
    def __init__(
        self,
        runtime: PlaneRuntime,
        cache: KVCacheManager,
        block_tokens: int,
        steps_in_flight: int,
        may_sleep: bool,
        layerwise: bool,
        kv_role: str,
    ) -> None:
        self._runtime = runtime
        self._kv_role = kv_role
        self._cache = cache
        self._block_tokens = block_tokens
        self._steps_in_flight = steps_in_flight
        self._may_sleep = may_sleep
        self._layerwise = layerwise
        self._pins = BlockPins(cache.block_pool)
        self._quarantine = Quarantine(cache.block_pool)
        self._saver = BlockSaver(runtime, self._pins, block_tokens)
        self._requests: dict[str, TrackedRequest] = {}
        self._unsearched: dict[str, TrackedRequest] = {}
        self._streams: list[_StreamInFlight] = []
        self._layerwise_loads: list[LayerwiseLoad] = []
        self._step = 0
        self._empty_steps = 0
        self._deferred: list[_DeferredAction] = []

    @property
    def has_pins(self) -> bool:
        return bool(self._pins)

    @property
    def needs_steps(self) -> bool:
        """Return whether the engine must go on stepping with no request, to release blocks or slots."""
        return bool(self._pins or self._deferred or self._streams)

    def add_request(self, request: Request) -> None:
        given = request.kv_transfer_params
        hands_off = (
            isinstance(given, dict) and bool(given.get("do_remote_decode")) and request.max_tokens == 1
        )
        params = RequestParams.of(given) or RequestParams()
        if not hands_off:
            params = params.model_copy(update={"decode_address": None})
        tracked = TrackedRequest(request, params, hands_off)
        self._requests[request.request_id] = tracked
        self._unsearched[request.request_id] = tracked

    def match(self, request: Request, local_tokens: int) -> tuple[int | None, bool]:
        """Return (tokens to load, whether they are streamed), or None tokens while the read goes on."""
        tracked = self._requests[request.request_id]
        local_blocks = local_tokens // self._block_tokens
        if tracked.layers_arrived:  # it has been preempted, and starts afresh once its pull has ended
            if tracked.layers_arrived.done():
                self._end_quarantine(tracked)
            return None, False
        if self._quarantine.blocks_hit(request.block_hashes, local_blocks):
            return None, False
        if tracked.recomputes:
            return 0, False
        # The engine's own cache may have lost blocks that the search counted on.
        if tracked.search is None or local_blocks < tracked.search.first_block:
            self._start_search(tracked, local_blocks)
        search = tracked.search
        assert search
        # vLLM does not ask again about a request that uses no cache, whose handoff needs the search's
        # namespace. That search asks neither the store nor a peer, so it is waited for.
        if not (search.found.done() or request.sampling_params.skip_reading_prefix_cache):
            return None, False
        found = search.found.result()
        blocks = max(0, search.first_block + found.hit.blocks - local_blocks)
        is_streamed = blocks > 0 and found.staged_slots is None
        return blocks * self._block_tokens, is_streamed

    def begin_load(self, request: Request, block_ids: Sequence[int], external_tokens: int) -> None:
        """Start to load the hit, now that vLLM has allocated the request's blocks."""
        tracked = self._requests[request.request_id]
        tracked.admitted_tokens = None
        self._unsearched.pop(request.request_id, None)
        search = tracked.search
        if search is None or not search.found.done():
            # Its streamed load has ended, or it recomputes its prompt.
            self._abandon_search(tracked)
            return
        found = search.found.result()
        self._adopt(tracked, search, found)
        end = search.first_block + found.hit.blocks
        first = end - external_tokens // self._block_tokens
        skipped = first - search.first_block
        targets = list(block_ids[first:end])
        if not targets:
            self._release(tracked, search.load)
        elif found.staged_slots is None:
            self._stream(tracked, search.load, skipped, targets)
        else:
            self._layerwise_loads.append(LayerwiseLoad(found.staged_slots[skipped:], targets))
            self._after(self._steps_in_flight, lambda: self._release(tracked, search.load))
            if skipped < found.hit.peer_blocks:
                tracked.layers_arrived = self._runtime.submit(search.load.all_layers_arrived())
                self._quarantine.begin(request.request_id, first, request.block_hashes[first])

    def hit_sources(self, request: Request, external_tokens: int) -> dict[CacheHitSource, int]:
        return {self._requests[request.request_id].hit_source: external_tokens}

    def plan_step(self, step: SchedulerOutput) -> StepMetadata:
        """Do the bookkeeping of one step, and return what the workers are to do in it."""
        self._sleep_if_idle(step)
        for request_id in step.num_scheduled_tokens:
            self._note_scheduled(self._requests[request_id])
        if step.num_scheduled_tokens:
            self._search_ahead()
        self._run_due_actions()
        self._pins.release_finished()
        metadata = StepMetadata(layerwise_loads=self._layerwise_loads)
        self._layerwise_loads = []
        self._report_streams(metadata)
        self._step += 1
        return metadata

    def finish_request(self, request: Request, block_ids: Sequence[int]) -> dict[str, Any] | None:
        """Release or hand off all that the request holds. Return the reply's `kv_transfer_params`."""
        tracked = self._requests.pop(request.request_id, None)
        if tracked is None:
            return None
        self._unsearched.pop(request.request_id, None)
        self._abandon_search(tracked)
        plane = self._runtime.plane
        reply = ConnectorReply(
            address=plane.settings.address, identity=self._identity(), kv_role=self._kv_role
        )
        reply.path_failure = tracked.load.path_failure if tracked.load else None
        reply.mismatch = plane.stats.recent_mismatch
        if tracked.layers_arrived and not self._end_quarantine(tracked):
            reply.must_repeat = True
        elif not tracked.hands_off:
            self._saver.finish(tracked, block_ids)
        elif tracked.load and not tracked.was_aborted:
            reply.handoff = self._saver.hand_off(tracked, block_ids, tracked.load)
        load = tracked.load
        if load and not reply.handoff:
            self._after(self._steps_in_flight, lambda: self._runtime.submit(load.close()))

        if tracked.hands_off:
            return {"do_remote_prefill": True, FIELD: reply.model_dump()}
        return {FIELD: reply.model_dump()} if RequestParams.of(request.kv_transfer_params) else None

    def reset(self) -> None:
        """Stop using every block that exists now, as vLLM asks after a weight update."""
        runtime = self._runtime
        runtime.plane.not_before = time.time()
        runtime.call_soon(runtime.weights.force_full_check)
        runtime.call_soon(runtime.plane.retention.clear)
        for tracked in self._requests.values():
            tracked.params = tracked.params.model_copy(update={"handoff": None, "resumes": None})
            tracked.namespace = None
            self._abandon_search(tracked)

    def _identity(self) -> dict[str, str]:
        return {**self._runtime.identity, "the weights": self._runtime.weights.last_seen}

    def _start_search(self, tracked: TrackedRequest, local_blocks: int) -> None:
        request = tracked.request
        self._unsearched.pop(request.request_id, None)
        params = tracked.params
        uses_no_cache = request.sampling_params.skip_reading_prefix_cache
        if tracked.load or tracked.search or uses_no_cache:  # a handoff or a retained turn is taken only once
            params = params.model_copy(update={"handoff": None, "resumes": None})
        self._abandon_search(tracked)
        first = local_blocks
        # A pass needs one token to compute. After a streamed load, vLLM itself repeats the last one.
        end = (request.num_tokens - 1) // self._block_tokens
        if params.handoff:
            # Cached blocks may be evicted while the request waits. Only those then lacking are fetched.
            first = 0
            end = min(params.handoff.blocks, request.num_tokens // self._block_tokens)
        if uses_no_cache:
            end = 0
        load = PrefixLoad(self._runtime, params)
        layerwise = self._layerwise and params.handoff is None
        finding = load.find(request.block_hashes[first:end], request.lora_request, layerwise)
        tracked.search = PrefixSearch(load, first, self._runtime.submit(finding))

    def _abandon_search(self, tracked: TrackedRequest) -> None:
        if tracked.search:
            self._runtime.submit(tracked.search.load.close())
            tracked.search = None

    def _search_ahead(self) -> None:
        """Start the reads of requests that a busy scheduler has not yet looked at."""
        for tracked in list(self._unsearched.values()):
            _, local_tokens, *_ = self._cache.get_computed_blocks(tracked.request)
            self._start_search(tracked, local_tokens // self._block_tokens)

    def _adopt(self, tracked: TrackedRequest, search: PrefixSearch, found: FoundPrefix) -> None:
        tracked.search = None
        tracked.hit_source = CacheHitSource.DISK
        if found.hit.peer_blocks and found.hit.peer_path is not LoadPath.DECODE:
            tracked.hit_source = CacheHitSource.P2P
        if earlier := tracked.load:  # the request was preempted
            self._after(self._steps_in_flight, lambda: self._runtime.submit(earlier.close()))
        elif tracked.params.handoff and found.hit.peer_path is LoadPath.HANDOFF:
            tracked.cached_blocks = tracked.params.handoff.cached_blocks
        else:
            tracked.cached_blocks = search.first_block + found.hit.blocks
        tracked.load = search.load
        tracked.weights_version = found.weights_version
        # A streaming session's tokens can change after they are hashed.
        tracked.namespace = None if tracked.request.resumable else found.namespace

    def _stream(self, tracked: TrackedRequest, load: PrefixLoad, first: int, block_ids: list[int]) -> None:
        def start() -> None:
            loaded = self._runtime.submit(load.stream(first, block_ids))
            self._streams.append(_StreamInFlight(tracked, block_ids, loaded))

        # A pass that is still in flight may write to these blocks, for the request that last had them.
        self._after(self._steps_in_flight - 1, start)

    def _report_streams(self, metadata: StepMetadata) -> None:
        for stream in [stream for stream in self._streams if stream.loaded.done()]:
            self._streams.remove(stream)
            tracked = stream.tracked
            metadata.finished_loads.add(tracked.request.request_id)
            failed = stream.block_ids[stream.loaded.result() :]
            if failed and not tracked.request.is_finished():
                metadata.failed_block_ids.update(failed)
                tracked.recomputes = True
                first_failed = tracked.request.num_computed_tokens // self._block_tokens - len(failed)
                tracked.cached_blocks = min(tracked.cached_blocks, first_failed)
            if tracked.load:
                self._release(tracked, tracked.load)

    def _release(self, tracked: TrackedRequest, load: PrefixLoad) -> None:
        """End a load whose blocks are in HBM. Before a handoff, decode must go on holding what it read."""
        self._runtime.submit(load.release_slots() if tracked.hands_off else load.close())

    def _note_scheduled(self, tracked: TrackedRequest) -> None:
        request = tracked.request
        request_id = request.request_id
        if tracked.admitted_tokens is None:
            tracked.admitted_tokens = request.num_computed_tokens
        if tracked.layers_arrived:
            self._quarantine.note_blocks(request_id, self._block_ids(request_id))
            if tracked.layers_arrived.done() and tracked.layers_arrived.result():
                self._end_quarantine(tracked)
        if not tracked.hands_off and self._saver.has_new_blocks(tracked):
            self._saver.save_new_blocks(tracked, self._block_ids(request_id))

    def _end_quarantine(self, tracked: TrackedRequest) -> bool:
        """Return whether all of the request's layers arrived. If not, evict what was computed from them."""
        arrived = tracked.layers_arrived
        assert arrived
        tracked.layers_arrived = None
        # Unless the request was aborted, its pass has ended, so the pull's result is a moment away at most.
        is_sound = (arrived.done() or not tracked.was_aborted) and arrived.result()
        self._quarantine.end(tracked.request.request_id, is_sound)
        return is_sound

    def _block_ids(self, request_id: str) -> list[int]:
        block_ids: list[int] = self._cache.get_block_ids(request_id)[0]
        return block_ids

    def _after(self, steps: int, action: Callable[[], object]) -> None:
        self._deferred.append(_DeferredAction(self._step + steps, action))

    def _run_due_actions(self) -> None:
        due = [action for action in self._deferred if action.due_step <= self._step]
        self._deferred = [action for action in self._deferred if action.due_step > self._step]
        for action in due:
            action.run()

    def _sleep_if_idle(self, step: SchedulerOutput) -> None:
        if step.num_scheduled_tokens or self._deferred:
            self._empty_steps = 0
            return
        self._empty_steps += 1
        if self._may_sleep and self._empty_steps > self._steps_in_flight:
            self._runtime.progress.wait(IDLE_WAIT_S)
            self._runtime.progress.clear()
