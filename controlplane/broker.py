"""This module mends Kombu's filesystem transport, so that a worker never sees a half-written message."""

import time
from pathlib import Path
from typing import Any
from uuid import uuid4

from kombu.transport import filesystem
from kombu.utils.json import dumps


class AtomicFileChannel(filesystem.Channel):
    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:  # type: ignore[override]
        # Workers take only the files that end in their queue's suffix, and a rename is atomic.
        draft = Path(self.data_folder_out, f"{time.time_ns()}_{uuid4()}")
        draft.write_text(dumps(payload))
        draft.rename(f"{draft}.{queue}.msg")


class AtomicFileTransport(filesystem.Transport):
    Channel = AtomicFileChannel
