"""Trace formats, told apart by their keys. Each module has `KEYS` and `read(records, notes)`."""

from itertools import chain
from pathlib import Path

from twin.errors import InputError
from twin.io.records import has_keys, read_records
from twin.workloads.traces import azure, bailian, burstgpt, claude_code, mooncake, tracelab, turns
from twin.workloads.trajectory import Trajectory

FORMATS = (turns, azure, burstgpt, claude_code, bailian, mooncake, tracelab)
"""The first that matches wins, so a format stands before any whose keys are among its own."""

_SUFFIXES = {".json", ".jsonl", ".csv", ".gz"}


def read_trace(path: Path, notes: list[str]) -> list[Trajectory]:
    """A file, or every trace in a folder. What a user should know about it is added to `notes`."""
    files = [path]
    if path.is_dir():
        visible = (file for file in path.rglob("[!.]*") if file.is_file())
        files = sorted(file for file in visible if file.suffix.lower() in _SUFFIXES)
    trajectories = [trajectory for file in files for trajectory in _read_file(file, notes)]
    if not trajectories:
        raise InputError(f"{path} holds no requests")
    return trajectories


def _read_file(path: Path, notes: list[str]) -> list[Trajectory]:
    records = read_records(path, [turns.KEYS, azure.KEYS, burstgpt.KEYS])
    if (first := next(records, None)) is None:
        return []
    for module in FORMATS:
        if has_keys(first.values, module.KEYS):
            return list(module.read(chain([first], records), notes))
    known = "; ".join(
        f"{module.__name__.rpartition('.')[2]} has {', '.join(module.KEYS)}" for module in FORMATS
    )
    raise InputError(f"{first.where} is in no known trace format: {known}")
