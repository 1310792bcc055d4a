"""This module mends Kombu's filesystem transport, so that a worker never sees a half-written message."""

import time
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any
from uuid import uuid4

from kombu.transport import filesystem
from kombu.utils.json import dumps, loads


class AtomicFileChannel(filesystem.Channel):
    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:  # type: ignore[override]
        # Workers take only the files that end in their queue's suffix, and a rename is atomic.
        draft = Path(self.data_folder_out, f"{time.time_ns()}_{uuid4()}")
        try:
            draft.write_text(dumps(payload))
            draft.rename(f"{draft}.{queue}.msg")
        except OSError:
            draft.unlink(missing_ok=True)
            raise

    def _get(self, queue: str) -> Any:  # type: ignore[override]
        # Kombu would first move the message to TMPDIR, which may be another disk, and full.
        for message in sorted(Path(self.data_folder_in).glob(f"*.{queue}.msg")):
            with suppress(FileNotFoundError):  # Of several workers, only one can delete the file.
                text = message.read_text()
                message.unlink()
                return loads(text)
        raise Empty


class AtomicFileTransport(filesystem.Transport):
    Channel = AtomicFileChannel
