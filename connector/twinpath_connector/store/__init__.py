"""The shared store: its two back ends, the queue of reads, and writing within a size limit."""

from twinpath_connector.errors import SetupError
from twinpath_connector.settings import ConnectorSettings
from twinpath_connector.store.base import BlockStore
from twinpath_connector.store.folder import FolderStore
from twinpath_connector.store.http import HttpStore


def open_store(settings: ConnectorSettings) -> BlockStore:
    """Call this in the event loop. A store that is away for now is no reason to refuse."""
    if settings.store.startswith(("http://", "https://")):
        return HttpStore(settings.store, settings.timeout_s)
    if "://" in settings.store:
        raise SetupError(f"The store {settings.store} is neither a folder nor an HTTP URL.")
    return FolderStore(settings.store, settings.depth, settings.timeout_s)
