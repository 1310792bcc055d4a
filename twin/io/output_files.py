"""Writes the files that a command's options name, such as those of `--csv` and `--html`."""

from pathlib import Path

from twin.errors import InputError


def write_output(path: Path, text: str) -> None:
    """Write the text as it is, in UTF-8. A full disk or a lack of permission is one line of error."""
    try:
        path.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; mend that, or name another file") from None
