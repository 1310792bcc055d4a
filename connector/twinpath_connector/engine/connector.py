"""The class that vLLM loads. It builds one copy in the scheduler, and one in each worker."""

import logging
import os
from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorRole
from vllm.forward_context import ForwardContext
from vllm.v1.core.kv_cache_manager import KVCacheBlocks
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.metrics.cache_hit_source import CacheHitSource
from vllm.v1.request import Request

from twinpath_connector.engine import support
from twinpath_connector.engine.metadata import StepMetadata, WorkerHandshake
from twinpath_connector.engine.metrics import Announcement, PromMetrics
from twinpath_connector.engine.runtime import PlaneRuntime
from twinpath_connector.engine.scheduler import SchedulerSide
from twinpath_connector.engine.weights import checkpoint_version
from twinpath_connector.engine.worker import WorkerSide
from twinpath_connector.peers.channel import Credentials
from twinpath_connector.settings import ConnectorSettings, peer_key

log = logging.getLogger("vllm.twinpath")


class DualPathConnector(KVConnectorBase_V1):
    """vLLM's base class documents when each method is called."""

    _scheduler: SchedulerSide
    _worker: WorkerSide

    def __init__(
        self, vllm_config: VllmConfig, role: KVConnectorRole, kv_cache_config: KVCacheConfig
    ) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        options = self._kv_transfer_config.kv_connector_extra_config
        settings = ConnectorSettings.parse(options)
        support.require_supported_settings(vllm_config, settings)
        # Each data-parallel rank is an engine with a connector of its own.
        port = settings.port + vllm_config.parallel_config.data_parallel_index
        self._settings = ConnectorSettings.parse(options | {"port": port})
        self._key = peer_key(settings.host)
        self._layout = support.kv_layout(vllm_config, kv_cache_config)
        self._runtime: PlaneRuntime | None = None
        self._has_announced = False
        # vLLM's default would fail a request over a cache miss. Its scheduler reads this after building us.
        if self._kv_transfer_config.kv_load_failure_policy != "recompute":
            log.info("DualPathConnector changes kv_load_failure_policy to recompute, which it needs.")
            self._kv_transfer_config.kv_load_failure_policy = "recompute"

    @classmethod
    def requires_piecewise_for_cudagraph(cls, extra_config: dict[str, Any]) -> bool:
        """A full CUDA graph would skip the hook that waits for each layer."""
        return bool(extra_config.get("layerwise", True))

    # In a worker

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        self._worker = WorkerSide(self._vllm_config, self._settings, self._layout, kv_caches)

    def get_handshake_metadata(self) -> WorkerHandshake:
        return self._worker.handshake

    def start_load_kv(self, forward_context: ForwardContext, **kwargs: Any) -> None:
        self._worker.begin_pass(self._step_metadata().layerwise_loads)

    def wait_for_layer_load(self, layer_name: str) -> None:
        self._worker.before_attention(layer_name)

    def save_kv_layer(
        self, layer_name: str, kv_layer: torch.Tensor, attn_metadata: Any, **kwargs: Any
    ) -> None:
        """Blocks are saved after their pass, beside the next ones, so there is nothing to do here."""

    def wait_for_save(self) -> None:
        self._worker.end_pass()

    def get_finished(self, finished_req_ids: set[str]) -> tuple[set[str] | None, set[str] | None]:
        return None, set(self._step_metadata().finished_loads)

    def get_block_ids_with_load_errors(self) -> set[int]:
        return set(self._step_metadata().failed_block_ids)

    def _step_metadata(self) -> StepMetadata:
        metadata = self._connector_metadata
        return metadata if isinstance(metadata, StepMetadata) else StepMetadata()

    # In the scheduler

    def set_xfer_handshake_metadata(self, metadata: dict[int, WorkerHandshake]) -> None:
        config = self._vllm_config
        handshakes = [metadata[rank] for rank in sorted(metadata)]
        identity = support.model_identity(config, self._layout)
        identity["the attention back end"] = handshakes[0].attention
        identity["PYTHONHASHSEED"] = support.digest_of(os.environ.get("PYTHONHASHSEED", ""))
        checkpoint = self._settings.weights_version or checkpoint_version(config)
        credentials = Credentials(self._key, identity)
        self._runtime = PlaneRuntime(self._settings, self._layout, credentials, checkpoint, handshakes)
        self._scheduler = SchedulerSide(
            self._runtime,
            self._kv_cache_manager,
            self._layout.block_tokens,
            steps_in_flight=config.max_concurrent_batches,
            # Data-parallel ranks step together, so one that slept would hold up the others.
            may_sleep=config.parallel_config.data_parallel_size == 1,
            # On decode, a load within a pass would hold up every other request's next token.
            layerwise=self._settings.layerwise and self._kv_transfer_config.is_kv_producer,
            kv_role=self._kv_transfer_config.kv_role,
        )

    def on_new_request(self, request: Request) -> None:
        self._scheduler.add_request(request)

    def get_num_new_matched_tokens(
        self, request: Request, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        return self._scheduler.match(request, num_computed_tokens)

    def update_state_after_alloc(
        self, request: Request, blocks: KVCacheBlocks, num_external_tokens: int
    ) -> None:
        self._scheduler.begin_load(request, blocks.get_block_ids()[0], num_external_tokens)

    def get_external_cache_hit_sources(
        self, request: Request, num_external_tokens: int
    ) -> dict[CacheHitSource, int]:
        return self._scheduler.hit_sources(request, num_external_tokens)

    def build_connector_meta(self, scheduler_output: SchedulerOutput) -> StepMetadata:
        return self._scheduler.plan_step(scheduler_output)

    def request_finished(self, request: Request, block_ids: list[int]) -> tuple[bool, dict[str, Any] | None]:
        """vLLM may free the blocks at once, because those that are still needed are pinned."""
        return False, self._scheduler.finish_request(request, block_ids)

    def has_pending_block_frees(self) -> bool:
        return self._scheduler.has_pins

    def has_pending_push_work(self) -> bool:
        return self._runtime is not None and self._scheduler.needs_steps

    def reset_cache(self) -> bool:
        self._scheduler.reset()
        return True

    def get_kv_connector_stats(self) -> Announcement | None:
        if self._runtime is None or self._has_announced:
            return None
        self._has_announced = True
        return Announcement(data={"address": self._settings.address})

    def shutdown(self) -> None:
        if self._runtime:
            self._runtime.close()

    # In the API server

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, Any] | None = None) -> Announcement:
        return Announcement(data=data or {})

    @classmethod
    def build_prom_metrics(
        cls,
        vllm_config: VllmConfig,
        metric_types: dict[type, type],
        labelnames: list[str],
        per_engine_labelvalues: dict[int, list[object]],
    ) -> PromMetrics:
        return PromMetrics(vllm_config, metric_types, labelnames, per_engine_labelvalues)
