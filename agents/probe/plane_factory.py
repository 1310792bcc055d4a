"""Makes the connector's data plane for each run, since only a run knows the size of a block."""

from collections.abc import Sequence

from agents.probe.wire import PEER_TIMEOUT_S, ProbeFailure, Setup
from twinpath_connector.blocks import BlockFormat
from twinpath_connector.buffer import Slot, SlotPool
from twinpath_connector.memory import FEWEST_SLOTS, SharedMemory
from twinpath_connector.peers.channel import Credentials
from twinpath_connector.plane import DataPlane
from twinpath_connector.settings import ConnectorSettings
from twinpath_connector.transfer import MooncakeTransfer

MAX_RUN_S = 3600
_SMALLEST_FORMAT = BlockFormat([1])


class PlaneFactory:
    """The buffer is allocated once, and each run's plane divides it into slots of its own size."""

    def __init__(self, settings: ConnectorSettings, buffer_bytes: int, key: str) -> None:
        """Raise SetupError now if this host cannot run Mooncake, rather than when a run begins."""
        self.settings = settings.model_copy(
            update={
                "store_gb": None,
                "timeout_s": PEER_TIMEOUT_S,
                "max_wait_s": MAX_RUN_S,  # The probe measures long queues, so one is no failure.
            }
        )
        self._key = key
        self._buffer_bytes = buffer_bytes
        self._memory = SharedMemory.create(_SMALLEST_FORMAT, buffer_bytes)
        self._mappings: dict[int, SharedMemory] = {}
        """Each slot size's mapping is kept for good, as an earlier run's transfer may yet touch it."""
        trial = MooncakeTransfer(
            self._memory, _SMALLEST_FORMAT, settings.host, settings.devices, PEER_TIMEOUT_S
        )
        self.transport = trial.transport

    def open(self, setup: Setup) -> DataPlane:
        """Return a plane that reads the run's scratch folder, and has sessions only with that run's hosts."""
        store = f"{self.settings.store.rstrip('/')}/{setup.scratch}"
        settings = self.settings.model_copy(update={"store": store})
        memory = self._mapping_for(setup.format)
        credentials = Credentials(self._key, {"run": setup.scratch})
        plane = DataPlane(settings, setup.format, memory, credentials, _NoHbm())
        # The transit pools only carry blocks to and from HBM, so the main pool takes their slots too.
        plane.buffer.main = SlotPool(memory, setup.format.size, range(memory.slots))
        plane.buffer.main.on_change = plane.stats.changed
        return plane

    def _mapping_for(self, block_format: BlockFormat) -> SharedMemory:
        slots = self._buffer_bytes // block_format.size
        if slots < FEWEST_SLOTS:
            raise ProbeFailure(f"--buffer-mb must hold two blocks of {block_format.size / 2**20:.3f} MiB")
        if block_format.size not in self._mappings:
            self._mappings[block_format.size] = SharedMemory.attach(self._memory.path, block_format, slots)
        return self._mappings[block_format.size]


class _NoHbm:
    """The probe stops in host memory, so it never streams a load or offers a handoff."""

    async def copy_in(self, slots: Sequence[Slot], block_ids: Sequence[int]) -> None:
        raise NotImplementedError

    async def copy_out(self, block_ids: Sequence[int], slots: Sequence[Slot]) -> None:
        raise NotImplementedError
