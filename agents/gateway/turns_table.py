"""Records served requests as a turns table, which `twinpath simulate --trace` replays."""

import csv
import os
import time
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from cachetools import LRUCache

from agents.gateway.prefixes import Prompt
from agents.gateway.served import ServedRequest
from twin.errors import InputError

COLUMNS = ["trajectory", "input_tokens", "output_tokens", "hit_tokens", "think_time_s", "start_s"]
MAX_HEADER_CHARACTERS = 200
MAX_CONVERSATIONS = 100_000


class _LastTurn(NamedTuple):
    trajectory: str
    ended_at: float


class TurnsTable:
    """A prompt that continues an earlier one is recorded as the next turn of the same trajectory."""

    def __init__(self, path: Path) -> None:
        try:
            self._file = path.open("a+", buffering=1, encoding="utf-8", newline="")
            self._file.seek(0)
            header = self._file.readline(MAX_HEADER_CHARACTERS)
        except OSError as error:
            raise InputError(f"cannot record to {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError(f"cannot record to {path}: it is not text") from None
        if header.strip() not in ("", ",".join(COLUMNS)):
            raise InputError(f"{path} holds something other than a recording; name another file")
        self._file.seek(0, os.SEEK_END)
        self._writer = csv.DictWriter(self._file, COLUMNS)
        if not header:
            self._writer.writeheader()
        self._last_turns = LRUCache[int, _LastTurn](MAX_CONVERSATIONS)

    def add(self, served: ServedRequest) -> None:
        """Write the request's row. An estimate stands in for a missing count, but not for the output's."""
        if served.output_tokens is None:
            return
        prompt = served.prompt
        last_turn = self._take_last_turn(prompt)
        trajectory = last_turn.trajectory if last_turn else f"t{uuid4().hex[:16]}"
        self._last_turns[prompt.continuation_key] = _LastTurn(trajectory, served.ended_at)

        input_tokens = served.prompt_tokens or prompt.tokens
        hit_tokens = prompt.seen_tokens if served.cached_tokens is None else served.cached_tokens
        row = {
            "trajectory": trajectory,
            "input_tokens": input_tokens,
            "output_tokens": served.output_tokens,
            "hit_tokens": min(input_tokens, hit_tokens),
        }
        if last_turn:
            think_time_s = max(0, served.arrived_at - last_turn.ended_at)
            row["think_time_s"] = f"{think_time_s:.4f}"
        else:
            age_s = time.monotonic() - served.arrived_at
            row["start_s"] = f"{time.time() - age_s:.4f}"
        self._writer.writerow(row)

    def close(self) -> None:
        self._file.close()

    def _take_last_turn(self, prompt: Prompt) -> _LastTurn | None:
        """Remove and return the longest recorded turn that the prompt continues."""
        for key in reversed(prompt.keys):
            if key in self._last_turns:
                return self._last_turns.pop(key)
        return None
