"""The messages that vLLM carries between the connector in its scheduler and those in its workers."""

from dataclasses import dataclass, field

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
)


@dataclass
class WorkerHandshake(KVConnectorHandshakeMetadata):
    """A worker sends this once, at start-up."""

    memory_path: str
    slots: int
    socket_address: str
    socket_key: bytes
    attention: str
    """The attention back end and its layout, which decide the order of the bytes within a head."""


@dataclass
class LayerwiseLoad:
    slots: list[int]
    block_ids: list[int]


@dataclass
class StepMetadata(KVConnectorMetadata):
    layerwise_loads: list[LayerwiseLoad] = field(default_factory=list)
    finished_loads: set[str] = field(default_factory=set)
    """The streamed loads of these requests have ended. vLLM takes that news only from the workers."""
    failed_block_ids: set[int] = field(default_factory=set)
