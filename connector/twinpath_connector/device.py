"""Copies blocks between the buffer and one worker's paged KV cache. It knows torch, and nothing of vLLM."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import torch

from twinpath_connector.blocks import BlockFormat
from twinpath_connector.errors import SetupError
from twinpath_connector.memory import SharedMemory

T = TypeVar("T")


class Shard(NamedTuple):
    """The KV heads of one tensor-parallel rank."""

    first_head: int
    heads: int
    all_heads: int
    is_first_copy: bool
    """Several ranks hold a head when there are more ranks than heads, as with MLA. One of them saves it."""

    @classmethod
    def of(cls, rank: int, ranks: int, all_heads: int) -> "Shard":
        copies = max(1, ranks // all_heads)
        return cls(
            first_head=rank * all_heads // ranks,
            heads=max(1, all_heads // ranks),
            all_heads=all_heads,
            is_first_copy=rank % copies == 0,
        )


class PagedCache:
    """On CUDA the buffer is pinned, and copies run on streams of their own."""

    def __init__(
        self,
        layers: Sequence[torch.Tensor],
        blocks: int,
        memory: SharedMemory,
        block_format: BlockFormat,
        shard: Shard,
    ) -> None:
        """Each layer is [blocks, heads, tokens, channels], where a kernel may cut a block into several."""
        self._shard = shard
        self._layers = [
            layer.view(torch.uint8).unflatten(0, (blocks, -1)).transpose(1, 2) for layer in layers
        ]
        _, heads, *head_shape = self._layers[0].shape
        head_bytes = self._layers[0][0, 0].numel()
        if heads != shard.heads or head_bytes * shard.all_heads != block_format.layers[0].size:
            raise SetupError(f"The KV cache's shape {tuple(layers[0].shape)} is not one of whole KV heads.")
        slots = torch.frombuffer(memory.view, dtype=torch.uint8, count=memory.slots * block_format.size)
        kv = slots.view(memory.slots, block_format.size)[:, : block_format.kv_bytes]
        all_heads = kv.unflatten(1, (len(layers), shard.all_heads, *head_shape))
        self._slots = all_heads.narrow(2, shard.first_head, shard.heads)

        self._device = layers[0].device
        self._pass_stream: torch.cuda.Stream | None = None
        self._background_stream: torch.cuda.Stream | None = None
        if self._device.type == "cuda":
            torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(memory.address, memory.size, 0))
            self._pass_stream = torch.cuda.Stream(self._device)
            self._background_stream = torch.cuda.Stream(self._device)
        elif self._device.type != "cpu":
            raise SetupError(f"The device type {self._device.type} is not supported. Use CUDA or a CPU.")

    def begin_pass(self) -> None:
        """Order this pass's loads after the earlier passes, which may still write to the same blocks."""
        if self._pass_stream:
            self._pass_stream.wait_stream(torch.cuda.current_stream(self._device))

    def load_layer(self, layer: int, slots: Sequence[int], block_ids: Sequence[int]) -> None:
        """Load one layer for the pass under way, whose attention then waits for the copy on the GPU."""
        self._copy(self._pass_stream, self._loads([layer], slots, block_ids))
        if self._pass_stream:
            torch.cuda.current_stream(self._device).wait_stream(self._pass_stream)

    def copy_in(self, slots: Sequence[int], block_ids: Sequence[int]) -> None:
        """Load whole blocks, and return when they are in HBM."""
        self._copy_and_wait(self._loads(range(len(self._layers)), slots, block_ids))

    def copy_out(self, block_ids: Sequence[int], slots: Sequence[int]) -> None:
        """Save whole blocks that no pass is writing, and return when they are in the buffer."""
        if self._shard.is_first_copy:
            loads = self._loads(range(len(self._layers)), slots, block_ids)
            self._copy_and_wait((in_hbm, in_buffer) for in_buffer, in_hbm in loads)

    def beside_passes(self, work: Callable[[torch.nn.Module], T], model: torch.nn.Module) -> T:
        """Run `work` on the model without waiting for the pass under way."""
        with torch.inference_mode(), torch.cuda.stream(self._background_stream):
            return work(model)

    def _loads(
        self, layers: Iterable[int], slots: Sequence[int], block_ids: Sequence[int]
    ) -> Iterable[tuple[torch.Tensor, torch.Tensor]]:
        """Yield (Layer Block in the buffer, Layer Block in HBM)."""
        for layer in layers:
            for slot, block_id in zip(slots, block_ids, strict=True):
                yield self._slots[slot, layer], self._layers[layer][block_id]

    def _copy_and_wait(self, copies: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        self._copy(self._background_stream, copies)
        if self._background_stream:
            self._background_stream.synchronize()

    @staticmethod
    def _copy(stream: torch.cuda.Stream | None, copies: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        with torch.inference_mode(), torch.cuda.stream(stream):
            for source, target in copies:
                target.copy_(source, non_blocking=True)
