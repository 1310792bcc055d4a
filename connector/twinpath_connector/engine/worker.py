"""The connector's copy in a worker: it moves its own KV heads between the buffer and HBM."""

import logging
import os
import socket
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Listener
from uuid import uuid4

import torch
from vllm.config import VllmConfig
from vllm.distributed import get_tp_group
from vllm.distributed.kv_transfer.kv_connector.utils import get_current_attn_backends
from vllm.v1.worker.worker_base import WorkerBase

from twinpath_connector.device import PagedCache, Shard
from twinpath_connector.engine import weights
from twinpath_connector.engine.metadata import LayerwiseLoad, WorkerHandshake
from twinpath_connector.engine.support import KvLayout
from twinpath_connector.errors import SetupError
from twinpath_connector.memory import PULL_FAILED, SharedMemory
from twinpath_connector.settings import ConnectorSettings

log = logging.getLogger("vllm.twinpath")
LAYER_POLL_S = 0.0002
SOCKET_KEY_BYTES = 32


class WorkerSide:
    def __init__(
        self,
        config: VllmConfig,
        settings: ConnectorSettings,
        layout: KvLayout,
        caches: dict[str, torch.Tensor],
    ) -> None:
        group = get_tp_group()
        self._memory = _share_memory(settings, layout)
        shard = Shard.of(group.rank_in_group, group.world_size, layout.all_heads)
        layers = [caches[name] for name in layout.layer_names]
        self._cache = PagedCache(layers, layout.blocks, self._memory, layout.format, shard)
        self._layer_numbers = {name: number for number, name in enumerate(layout.layer_names)}
        self._layers_with_hooks = set[int]()
        self._loads: list[LayerwiseLoad] = []
        self._layers_to_load = set[int]()

        backends = sorted(
            backend.get_name() for backend in get_current_attn_backends(config, layout.layer_names)
        )
        self.handshake = WorkerHandshake(
            memory_path=self._memory.path,
            slots=self._memory.slots,
            socket_address=f"\0twinpath-{uuid4().hex}",
            socket_key=os.urandom(SOCKET_KEY_BYTES),
            attention=f"{' '.join(backends)} {config.cache_config.kv_cache_layout} {layers[0].dtype}",
        )
        listener = Listener(self.handshake.socket_address, authkey=self.handshake.socket_key)
        arguments = (listener, _find_worker())
        threading.Thread(target=self._serve, args=arguments, name="twinpath-copies", daemon=True).start()

    def begin_pass(self, loads: list[LayerwiseLoad]) -> None:
        """Start the pass's loads. A layer that has never been seen to call its hook is loaded now."""
        if not loads:
            return
        self._loads = loads
        self._layers_to_load = set(self._layer_numbers.values())
        self._cache.begin_pass()
        for layer in sorted(self._layers_to_load - self._layers_with_hooks):
            self._load_layer(layer)

    def before_attention(self, layer_name: str) -> None:
        layer = self._layer_numbers.get(layer_name)
        if layer is None:  # it shares the KV of an earlier layer
            return
        self._layers_with_hooks.add(layer)
        if layer in self._layers_to_load:
            self._load_layer(layer)

    def end_pass(self) -> None:
        if self._layers_to_load:
            raise RuntimeError(
                "A pass ran without loading its KV, so its output would be wrong. "
                'Set "layerwise": false in kv_connector_extra_config.'
            )

    def _load_layer(self, layer: int) -> None:
        self._layers_to_load.remove(layer)
        for load in self._loads:
            if self._wait_for_layer(layer, load.slots):
                self._cache.load_layer(layer, load.slots, load.block_ids)

    def _wait_for_layer(self, layer: int, slots: list[int]) -> bool:
        """Return whether the layer has arrived in every slot. The data plane ends a pull in bounded time."""
        while True:
            arrived_layers = self._memory.arrived_layers[slots].min()
            if arrived_layers == PULL_FAILED:
                return False
            if arrived_layers > layer:
                return True
            time.sleep(LAYER_POLL_S)

    def _serve(self, listener: Listener, worker: WorkerBase) -> None:
        """Do what the scheduler's process asks, at any time and beside the passes."""
        commands: dict[str, Callable[..., object]] = {
            "copy_in": self._cache.copy_in,
            "copy_out": self._cache.copy_out,
            "sample_weights": lambda: self._cache.beside_passes(weights.sample_weights, worker.get_model()),
            "sum_weights": lambda: self._cache.beside_passes(weights.sum_weights, worker.get_model()),
        }
        with listener, listener.accept() as connection, suppress(EOFError, ConnectionError):
            while True:
                name, arguments = connection.recv()
                try:
                    result = commands[name](*arguments)
                except Exception as error:
                    log.exception("DualPath could not %s.", name)
                    result = RuntimeError(f"A worker could not {name}: {error}")
                connection.send(result)


def _share_memory(settings: ConnectorSettings, layout: KvLayout) -> SharedMemory:
    """Rank 0 creates the buffer, and the other ranks map it."""
    group = get_tp_group()
    if group.rank_in_group == 0:
        memory = SharedMemory.create(layout.format, settings.buffer_gb * 1e9)
        group.broadcast_object((socket.gethostname(), memory.path, memory.slots))
        return memory
    host, path, slots = group.broadcast_object()
    if host != socket.gethostname():
        raise SetupError("DualPathConnector does not support tensor parallelism across hosts.")
    return SharedMemory.attach(path, layout.format, slots)


def _find_worker() -> WorkerBase:
    """vLLM tells a connector of no weight update, and gives it no model, so look among our callers."""
    for frame, _ in traceback.walk_stack(None):
        caller = frame.f_locals.get("self")
        if isinstance(caller, WorkerBase):
            return caller
    raise SetupError("DualPathConnector cannot find vLLM's worker, so it could not notice a weight update.")
