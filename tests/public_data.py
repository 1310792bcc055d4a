"""Third-party data that is too large to commit, and what a test does when it is missing."""

import os
from pathlib import Path

import pytest

from tests.support import lacks

HINT = "see TWINPATH_DATA in docs/contributing.md"


class PublicData:
    """`data / "traces/a.csv"` and `data.glob("models/*.json")` give paths that exist, or end the test.

    Without the shared folder the test skips. With it, a missing file fails the test in CI, and skips it
    elsewhere. Naming a folder in TWINPATH_DATA counts as having the shared folder.
    """

    def __init__(self, shared_folder):
        named_folder = os.environ.get("TWINPATH_DATA")
        if named_folder:
            self.folder = Path(named_folder)
        elif shared_folder.is_dir():
            self.folder = shared_folder / "data"
        else:
            pytest.skip(f"needs the public data, and there is no folder {shared_folder}; {HINT}")
        self._require(self.folder)

    def __truediv__(self, name):
        return self._require(self.folder / name)

    def glob(self, pattern):
        """Return the matching paths in order. There is at least one, so a loop over them tests something."""
        paths = sorted(self.folder.glob(pattern))
        if not paths:
            lacks(f"public data that matches {self.folder / pattern}; {HINT}")
        return paths

    def _require(self, path):
        """Return the path of a file, or of a folder that holds a file."""
        if not path.is_file() and not any(inner.is_file() for inner in path.rglob("*")):
            lacks(f"the public data {path}; {HINT}")
        return path
