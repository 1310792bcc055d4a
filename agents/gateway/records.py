"""What is kept of a served request: counts and times, for telemetry and for a turns table."""

import csv
import time
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from agents.gateway.prefixes import Prompt
from twin.errors import InputError
from twin.specs.roles import Role

COLUMNS = ["trajectory", "input_tokens", "output_tokens", "hit_tokens", "think_time_s", "start_s"]
MOST_CONVERSATIONS = 100_000


class Served(NamedTuple):
    prompt: Prompt
    reads: dict[Role, int]
    prompt_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    """Those three as the engines said."""
    handed_over: bool
    arrived_at: float
    placed_at: float
    first_at: float
    ended_at: float
    read_ended_at: float | None = None


class TurnsTable:
    """A prompt that goes on from an earlier one is that trajectory's next turn."""

    def __init__(self, path: Path) -> None:
        try:
            self._file = path.open("a+", buffering=1, encoding="utf-8", newline="")
            self._file.seek(0)
            header = self._file.readline(200)
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(
                f"cannot record to {path}: {getattr(error, 'strerror', 'it is not text')}"
            ) from None
        if header.strip() not in ("", ",".join(COLUMNS)):
            raise InputError(f"{path} holds something other than a recording; name another file")
        self._file.seek(0, 2)
        self._writer = csv.writer(self._file)
        if not header:
            self._writer.writerow(COLUMNS)
        self._open = OrderedDict[int, tuple[str, float]]()

    def add(self, served: Served) -> None:
        """An estimate stands in for a missing input or hit count. With no output count there is no row."""
        if served.output_tokens is None:
            return
        prompt, keys = served.prompt, served.prompt.keys
        earlier = next((self._open.pop(key) for key in reversed(keys) if key in self._open), None)
        name = earlier[0] if earlier else f"t{uuid4().hex[:16]}"
        self._open[prompt.continuation_key] = name, served.ended_at
        if len(self._open) > MOST_CONVERSATIONS:
            self._open.popitem(last=False)
        tokens = served.prompt_tokens or prompt.tokens
        hits = min(tokens, prompt.seen_tokens if served.cached_tokens is None else served.cached_tokens)
        started = time.time() - (time.monotonic() - served.arrived_at)
        waits = (f"{max(0, served.arrived_at - earlier[1]):.4f}", "") if earlier else ("", f"{started:.4f}")
        self._writer.writerow([name, tokens, served.output_tokens, hits, *waits])

    def close(self) -> None:
        self._file.close()
