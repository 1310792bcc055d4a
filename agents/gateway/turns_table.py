"""Records served requests as a turns table, which `twinpath simulate --trace` replays."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from cachetools import LRUCache

from agents.gateway.row_file import RowFile
from agents.gateway.served import ServedRequest

log = logging.getLogger(__name__)
HEADER = "trajectory,input_tokens,output_tokens,hit_tokens,think_time_s,start_s"
WHOLE_ROW = r"[^,]+,\d+,\d+,\d+,(\d+\.\d{4},|,\d+\.\d{4})"
MAX_CONVERSATIONS = 100_000
MAX_ROLLOUTS = 1024
"""This many conversations with equal prompts are told apart."""


@dataclass(slots=True)
class _LastTurn:
    trajectory: str
    ended_at: float
    is_continued: bool = False


class TurnsTable:
    """A prompt that continues an earlier one, and came after that one's answer, is the same trajectory's."""

    def __init__(self, path: Path) -> None:
        self.problem: str | None = None
        """The problem says why the latest turn was not recorded, if it was not."""
        self._path = path
        self._file = RowFile(path, HEADER, WHOLE_ROW)
        self._last_turns = LRUCache[int, list[_LastTurn]](MAX_CONVERSATIONS, len)
        """These turns, oldest first, could be continued by a prompt that has the key."""

    def add(self, served: ServedRequest) -> None:
        """Write the request's row. An estimate stands in for a missing count, but not for the output's."""
        if served.output_tokens is None:
            return
        last_turn = self._take_last_turn(served)
        trajectory = last_turn.trajectory if last_turn else f"t{uuid4().hex[:16]}"
        try:
            self._file.append(f"{trajectory},{_counts(served)},{_times(served, last_turn)}")
        except OSError as error:
            if self.problem is None:
                self.problem = f"turns are not being recorded to {self._path}: {error.strerror}"
                log.error("%s", self.problem)
            return
        self.problem = None
        turn = _LastTurn(trajectory, served.ended_at)
        for key in served.prompt.continuation_key, served.response_key:
            if key is not None:
                waiting = [each for each in self._last_turns.get(key, ()) if not each.is_continued]
                self._last_turns[key] = [*waiting, turn][-MAX_ROLLOUTS:]

    def close(self) -> None:
        self._file.close()

    def _take_last_turn(self, served: ServedRequest) -> _LastTurn | None:
        """Return the longest turn that the request continues. Of equal ones, take the last to end in time."""
        for key in reversed(served.prompt.keys):
            if key not in self._last_turns:
                continue
            for turn in reversed(self._last_turns[key]):
                if not turn.is_continued and turn.ended_at <= served.arrived_at:
                    turn.is_continued = True
                    return turn
        return None


def _counts(served: ServedRequest) -> str:
    input_tokens = served.prompt_tokens or served.prompt.tokens
    hit_tokens = served.prompt.seen_tokens if served.cached_tokens is None else served.cached_tokens
    return f"{input_tokens},{served.output_tokens},{min(input_tokens, hit_tokens)}"


def _times(served: ServedRequest, last_turn: _LastTurn | None) -> str:
    """Return the row's think time or, for a trajectory's first turn, its start."""
    if last_turn:
        return f"{served.arrived_at - last_turn.ended_at:.4f},"
    age_s = time.monotonic() - served.arrived_at
    return f",{time.time() - age_s:.4f}"
