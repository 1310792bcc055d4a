"""The error of the gateway's token estimate, with real tokenizers, on conversations like a coding agent's.

No engine runs: a tokenizer and a chat template stand for its /tokenize. The texts are from Python's own
library and from this repository.
"""

import asyncio
import inspect
import json
import logging
import os
import random
import shutil
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import jinja2
from tokenizers import Tokenizer

from agents.gateway.apis.completions import CHAT
from agents.gateway.bodies import Body, Json
from agents.gateway.tokens.calibration import calibrate
from agents.gateway.tokens.prefixes import PrefixIndex
from benchmarks.common import ROOT, TargetResult, finish

MAX_ERROR = 0.15
TOKENIZERS = {
    "SmolLM2's 49,000 tokens": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Llama 3's 128,000 tokens": "HuggingFaceTB/SmolLM3-3B",
}
CONVERSATIONS = 40
TURNS = 12
TOOLS = (4, 40)
RESULT_CHARACTERS = (200, 12_000)
LIBRARY = Path(sysconfig.get_path("stdlib"))
Count = Callable[[Json], int]


class Conversations:
    def __init__(self) -> None:
        self._random = random.Random(0)
        self._code = sorted(LIBRARY.glob("*.py"))
        self._prose = sorted((ROOT / "docs").glob("*.md"))
        self._data = [
            ROOT / "uv.lock",
            *sorted(ROOT.glob("twin/**/*.yaml")),
            *sorted(ROOT.glob("dashboard/**/*.js")),
        ]
        members = [each for module in (os, shutil, logging, inspect) for each in vars(module).values()]
        self._functions = [each for each in members if inspect.isfunction(each) and each.__doc__]

    def turns(self) -> Iterator[Json]:
        """Yield the body of each turn of a new conversation."""
        functions = self._random.sample(self._functions, self._random.randint(*TOOLS))
        tools = [_tool_for(function) for function in functions]
        system = {"role": "system", "content": self._excerpt(self._prose)}
        messages: list[Json] = [system, {"role": "user", "content": self._excerpt(self._prose)[:600]}]
        for number in range(TURNS):
            yield {"messages": messages, "tools": tools}
            arguments = json.dumps({"path": str(self._random.choice(self._code))})
            call = {
                "id": f"c{number}",
                "type": "function",
                "function": {"name": "read", "arguments": arguments},
            }
            answer = {"role": "assistant", "content": self._excerpt(self._prose)[:200], "tool_calls": [call]}
            messages = [*messages, answer, {"role": "tool", "content": self._result()}]

    def _result(self) -> str:
        kind = self._random.choice(["code", "numbered code", "prose", "data", "listing"])
        if kind == "listing":
            paths = self._random.sample(self._code, 60)
            return "\n".join(f"{path.stat().st_size:>8} {path}" for path in paths)
        text = self._excerpt({"prose": self._prose, "data": self._data}.get(kind, self._code))
        if kind == "numbered code":
            return "\n".join(f"{number:>6}\t{line}" for number, line in enumerate(text.splitlines(), 1))
        return text

    def _excerpt(self, paths: list[Path]) -> str:
        text = self._random.choice(paths).read_text(errors="replace")
        length = self._random.randint(*RESULT_CHARACTERS)
        start = self._random.randrange(max(1, len(text) - length))
        return text[start : start + length]


def _tool_for(function: Callable[..., object]) -> Json:
    names = list(inspect.signature(function).parameters)
    properties = {name: {"type": "string", "description": f"The {name} to use."} for name in names}
    schema = {"type": "object", "properties": properties, "required": names[:1]}
    definition = {"name": function.__name__, "description": inspect.getdoc(function), "parameters": schema}
    return {"type": "function", "function": definition}


def counter_for(model: str) -> Count:
    tokenizer = Tokenizer.from_pretrained(model).compile()
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value, **_: json.dumps(value, ensure_ascii=False)
    template = environment.from_string((ROOT / "benchmarks/real/tools.jinja").read_text())

    def count(body: Json) -> int:
        text = body.get("prompt") or template.render(body, add_generation_prompt=True)
        return len(tokenizer.encode(text, add_special_tokens=False).ids)

    return count


def errors_with(count: Count, remembers: bool) -> list[float]:
    """Return each turn's relative error. A gateway that remembers nothing is one that has just restarted."""

    async def ask_engine(body: Json) -> int:
        return count(body)

    index = PrefixIndex()
    index.set_costs(asyncio.run(calibrate(ask_engine)))
    conversations = Conversations()
    errors = []
    for _ in range(CONVERSATIONS):
        for fields in conversations.turns():
            body = Body.parse(json.dumps(fields).encode())
            prompt = index.look_up(body, CHAT.prompt_of(body))
            tokens = count(fields)
            errors.append(abs(prompt.tokens / tokens - 1))
            if remembers:
                index.learn(prompt, tokens, cached_tokens=None)
    return errors


def main() -> None:
    targets = []
    for name, model in TOKENIZERS.items():
        count = counter_for(model)
        for remembers, when in (True, "turn by turn"), (False, "with no earlier turn seen"):
            errors = errors_with(count, remembers)
            figure = f"median {median(errors):.1%}, worst {max(errors):.1%}"
            targets.append(
                TargetResult(f"{name}, {when}", figure, f"{MAX_ERROR:.0%}", max(errors) <= MAX_ERROR)
            )
    finish(targets)


if __name__ == "__main__":
    main()
