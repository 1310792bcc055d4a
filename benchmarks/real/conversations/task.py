"""A task has what an agent says in any API: its instructions, its tools and what those return."""

import random
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple

LIBRARY = Path(sysconfig.get_path("stdlib"))
"""The tools return real code, from Python's own library."""
FILES = ("argparse.py", "difflib.py", "inspect.py", "tarfile.py")
RESULT_CHARACTERS = (600, 1400)
INSTRUCTIONS = """\
You are a coding agent that works in the user's repository. Read the code before you change it, and keep
each change as small as the task allows. Follow the conventions of the files around you, and do not add a
dependency without asking. Use the tools to find out what you do not know, and never guess at a file.

When you have changed something, run the tests that cover it. If one fails, find the cause before you try
again. End with a short account of what you changed, what you checked, and what is left to do."""


class Tool(NamedTuple):
    name: str
    description: str

    @property
    def schema(self) -> dict[str, Any]:
        """The schema lists whole arguments. Given any freedom, random weights write white space for ever."""
        return {"type": "object", "enum": [{"path": name} for name in FILES]}


TOOLS = (
    Tool("read", "Read a part of a file in the repository. The path is relative to the repository's root."),
    Tool("blame", "Show the lines of a file that were changed most recently, with the code around them."),
)


class Task:
    """Two tasks with one seed ask the same question, and get the same results from the same calls."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed)
        number = self._random.randrange(10**6)
        self.question = f"Bug {number} was traced to this code. Find its cause.\n\n{self.read(FILES[0])}"

    def read(self, path: str) -> str:
        """Return an excerpt of the file, from another place each time."""
        source = (LIBRARY / path).read_text()
        length = self._random.randint(*RESULT_CHARACTERS)
        start = self._random.randrange(len(source) - length)
        return source[start : start + length]
