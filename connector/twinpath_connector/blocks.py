"""The format of a block, which is the same in the store, in the buffer and on the wire.

A Full Block is its Layer Blocks end to end, then a trailer, padded to whole pages for direct I/O. A Layer
Block holds every KV head in order, so it does not depend on the tensor parallelism of whoever wrote it.
The trailer has a checksum for each layer, so that a layer can be verified before the next one arrives.
"""

import struct
import time
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import accumulate
from math import ceil
from typing import Annotated, NamedTuple

from pydantic import StringConstraints
from xxhash import xxh3_64

from twinpath_connector.errors import Failure, FailureKind

FORMAT_VERSION = 1
PAGE_BYTES = 4096
KEY_BYTES = 20
KEY_PATTERN = f"[0-9a-f]{{{2 * KEY_BYTES}}}"
Key = Annotated[str, StringConstraints(pattern=f"^{KEY_PATTERN}$")]
_CHECKSUM = struct.Struct("<Q")


def block_keys(namespace: str, block_hashes: Iterable[bytes]) -> list[str]:
    """Name blocks by their chained token hashes, within the namespace of one model's weights and layout."""
    prefix = f"{FORMAT_VERSION} {namespace} ".encode()
    return [blake2b(prefix + block_hash, digest_size=KEY_BYTES).hexdigest() for block_hash in block_hashes]


class ByteSpan(NamedTuple):
    """A run of bytes within a block."""

    start: int
    size: int

    def of(self, block: memoryview) -> memoryview:
        return block[self.start : self.start + self.size]


class Trailer(NamedTuple):
    sealed_at: float
    layer_checksums: Sequence[int]


class BlockFormat:
    def __init__(self, layer_bytes: Sequence[int]) -> None:
        starts = accumulate(layer_bytes, initial=0)
        self.layers = [ByteSpan(start, size) for start, size in zip(starts, layer_bytes, strict=False)]
        self.kv_bytes = sum(layer_bytes)
        self._fields = struct.Struct(f"<d{len(layer_bytes)}Q")
        self.trailer = ByteSpan(self.kv_bytes, self._fields.size + _CHECKSUM.size)
        self.size = ceil((self.kv_bytes + self.trailer.size) / PAGE_BYTES) * PAGE_BYTES

    def seal(self, block: memoryview, key: str) -> None:
        """Write the trailer of a block whose layers are filled in."""
        checksums = [_checksum(layer.of(block)) for layer in self.layers]
        fields = self._fields.pack(time.time(), *checksums)
        self.trailer.of(block)[:] = fields + _CHECKSUM.pack(_checksum(key.encode() + fields))

    def read_trailer(self, block: memoryview, key: str) -> Trailer:
        """Return the trailer, if it is whole and belongs to this key."""
        trailer = bytes(self.trailer.of(block))
        fields = trailer[: self._fields.size]
        if trailer[self._fields.size :] != _CHECKSUM.pack(_checksum(key.encode() + fields)):
            raise Failure(FailureKind.DAMAGED_BLOCK, f"The trailer of block {key} has the wrong checksum.")
        sealed_at, *checksums = self._fields.unpack(fields)
        return Trailer(sealed_at, checksums)

    def verify_layer(self, block: memoryview, trailer: Trailer, layer: int) -> None:
        if _checksum(self.layers[layer].of(block)) != trailer.layer_checksums[layer]:
            raise Failure(FailureKind.DAMAGED_BLOCK, f"Layer {layer} of a block has the wrong checksum.")

    def verify(self, block: memoryview, key: str, not_before: float = 0) -> None:
        """Raise unless the block is whole, is this key's, and was sealed no earlier than `not_before`."""
        trailer = self.read_trailer(block, key)
        if trailer.sealed_at < not_before:
            raise Failure(FailureKind.MISSING_BLOCK, f"Block {key} is from before the cache was reset.")
        for layer in range(len(self.layers)):
            self.verify_layer(block, trailer, layer)


def _checksum(data: bytes | memoryview) -> int:
    digest = xxh3_64()
    digest.update(data)  # unlike the one-call form, this lets other threads run in every version
    return digest.intdigest()
