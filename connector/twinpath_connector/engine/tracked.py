"""The connector's state for one request."""

from concurrent.futures import Future
from dataclasses import dataclass

from vllm.v1.metrics.cache_hit_source import CacheHitSource
from vllm.v1.request import Request, RequestStatus

from twinpath_connector.engine.load import FoundPrefix, PrefixLoad
from twinpath_connector.engine.params import RequestParams


@dataclass
class PrefixSearch:
    """A load that vLLM has not yet given HBM blocks to."""

    load: PrefixLoad
    first_block: int
    """A read starts after the blocks that were in the engine's own prefix cache, and a handoff at 0."""
    found: Future[FoundPrefix]


@dataclass
class TrackedRequest:
    request: Request
    params: RequestParams
    hands_off: bool
    """A decode engine will go on with the request, and this engine's output is thrown away."""
    search: PrefixSearch | None = None
    load: PrefixLoad | None = None
    """The load that was last given HBM blocks."""
    recomputes: bool = False
    """A load has failed, so vLLM is not promised those blocks again."""
    layers_arrived: Future[bool] | None = None
    """The outcome of a layerwise pull from decode, if the request's pass depends on one."""
    weights_version: str = ""
    namespace: str | None = None
    cached_blocks: int = 0
    """The blocks, from the first, that were in some cache. The store probably has these."""
    admitted_tokens: int | None = None
    """The tokens that vLLM counted as computed when the request last began to run."""
    saved_blocks: int = 0
    hit_source: CacheHitSource = CacheHitSource.DISK

    @property
    def was_aborted(self) -> bool:
        return self.request.status in (RequestStatus.FINISHED_ABORTED, RequestStatus.FINISHED_ERROR)
