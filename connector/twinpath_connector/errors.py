"""The two ways in which the connector fails: by refusing to start, and by losing one load or save."""

from enum import StrEnum


class SetupError(ValueError):
    """The connector cannot serve this model or setting. The message names it, and the mend."""


class FailureKind(StrEnum):
    MISSING_BLOCK = "missing_block"
    DAMAGED_BLOCK = "damaged_block"
    STORE_READ = "store_read"
    STORE_WRITE = "store_write"
    PEER = "peer"
    MISMATCH = "mismatch"
    BUFFER_FULL = "buffer_full"
    EXPIRED = "expired"


class Failure(Exception):
    """Some KV did not move. That costs a read on the other path or a recompute, and never an answer."""

    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind

    @property
    def blames_block(self) -> bool:
        """Return whether the block itself is at fault, so that the other path would fare no better."""
        return self.kind in (FailureKind.MISSING_BLOCK, FailureKind.DAMAGED_BLOCK)
