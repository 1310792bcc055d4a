"""The probe's own folder on the shared file system, which is all that it writes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from agents.probe.blocks import scratch_keys
from agents.probe.wire import Setup
from twin.errors import InputError
from twin.io.scratch import scratch_folder
from twinpath_connector.blocks import BlockFormat
from twinpath_connector.store.base import SUFFIX

MIN_BLOCKS = 2
MAX_BLOCKS = 1_000_000


@contextmanager
def scratch_in(storage: Path, layer_bytes: list[int], size_bytes: int) -> Iterator[Setup]:
    """Make a store of about `size_bytes` in the connector's format, and remove it afterwards."""
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(scratch_folder(storage, "twinpath-probe-"))
        except OSError as error:
            raise InputError(f"cannot make a scratch folder in {storage}: {error.strerror}") from None
        blocks = min(MAX_BLOCKS, max(MIN_BLOCKS, size_bytes // BlockFormat(layer_bytes).size))
        setup = Setup(scratch=folder.name, layer_bytes=layer_bytes, blocks=blocks)
        _fill(folder, setup)
        yield setup


def _fill(folder: Path, setup: Setup) -> None:
    """Write blocks of random bytes, which no store can compress."""
    rng = np.random.default_rng()
    try:
        for key in scratch_keys(setup.scratch, range(setup.blocks)):
            block = memoryview(bytearray(rng.bytes(setup.format.size)))
            setup.format.seal(block, key)
            (folder / (key + SUFFIX)).write_bytes(block)
        for path in folder.glob(f"*{SUFFIX}"):
            path.chmod(0o644)  # The other hosts may read as another user.
            with path.open("r+b") as file:
                os.fsync(file.fileno())  # A page that is not yet written cannot leave the page cache.
        folder.chmod(0o755)
    except OSError as error:
        raise InputError(f"cannot fill {folder}: {error.strerror}; try a smaller --scratch-mb") from None
