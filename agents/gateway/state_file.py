"""The file that keeps the last topology and plan, so that the gateway can restart with no control plane."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from agents.disk import DISK_ERRNOS
from twin.errors import InputError, explain
from twin.schema import MAYBE_NEWER, Message
from twin.specs.definition import ClusterDefinition
from twin.specs.plan import Plan

log = logging.getLogger(__name__)


class StateFile(Message):
    """The format of `--state` is public, so a file from any earlier release must load."""

    version: int = 1
    definition: ClusterDefinition
    plan: Plan


def load_state(path: Path) -> StateFile | None:
    """Return the saved state. A damaged file is only a cache, so it is set aside."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_drafts(path)
        saved = path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno in DISK_ERRNOS:
            return None  # The first save reports the disk's fault.
        raise InputError(
            f"cannot use the state file {path}: {error.strerror}; give another --state"
        ) from None
    try:
        return StateFile.model_validate_json(saved, context=MAYBE_NEWER)
    except ValidationError as error:
        aside = path.with_name(f"{path.name}.damaged")
        with suppress(OSError):
            path.replace(aside)
        log.warning(
            "the state file %s is damaged (%s), so it is moved to %s, and its plan is fetched again",
            path,
            explain(error),
            aside.name,
        )
        return None


def save_state(path: Path, state: StateFile) -> None:
    """Replace the file, or raise an OSError. A power cut leaves either the old state or the new."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.new")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", encoding="utf-8") as file:
            file.write(state.model_dump_json())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def _remove_drafts(path: Path) -> None:
    """Remove the drafts of gateways that were killed as they saved."""
    draft_name = re.compile(rf"{re.escape(path.name)}\.\d+\.new")
    for file in path.parent.glob("*.new"):
        if draft_name.fullmatch(file.name):
            with suppress(OSError):
                file.unlink()
