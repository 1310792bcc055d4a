"""Measures a model's token costs, by having an engine tokenize some fixed texts."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from agents.gateway.bodies import Json
from agents.gateway.tokens.costs import TokenCosts
from agents.gateway.tokens.text import UNSCALED, Ingredients, ingredients_of

Count = Callable[[Json], Awaitable[int | None]]
"""Such a function returns the count for a body of /tokenize, or None if the engine refuses that body."""
SOLVER_ROUNDS = 30
SAMPLE_TOOLS = 4
_SYSTEM = {"role": "system", "content": "Help"}
_QUESTION = {"role": "user", "content": "Hello"}
_ANSWER = {"role": "assistant", "content": "Yes"}


async def calibrate(count: Count) -> TokenCosts:
    """Return the costs. Any that the engine will not show keep their defaults."""
    samples = [_sample(name) for name in Ingredients._fields]
    counts = [await count({"prompt": sample, "add_special_tokens": False}) for sample in samples]
    if not all(counts):
        return TokenCosts()
    scales = _solve([ingredients_of(sample.encode()) for sample in samples], [each or 0 for each in counts])
    costs = TokenCosts(text_scales=scales)

    opening = [_SYSTEM, _QUESTION]
    two_messages = await count({"messages": opening})
    four_messages = await count({"messages": [*opening, _ANSWER, _QUESTION]})
    if not (two_messages and four_messages):
        return costs
    # Each of these messages has one token of text.
    message_tokens = max(0, (four_messages - two_messages) / 2 - 1)
    conversation_tokens = max(0, two_messages - len(opening) * (message_tokens + 1))
    costs = costs._replace(message_tokens=message_tokens, conversation_tokens=conversation_tokens)

    tools = _sample_tools()
    with_one_tool = await count({"messages": opening, "tools": tools[:1]})
    with_all_tools = await count({"messages": opening, "tools": tools})
    if not (with_one_tool and with_all_tools):
        return costs
    tool_scale = max(0, with_all_tools - with_one_tool) / sum(map(costs.of_tool, tools[1:]))
    tool_list_tokens = max(0, with_one_tool - two_messages - tool_scale * costs.of_tool(tools[0]))
    return costs._replace(tool_scale=tool_scale, tool_list_tokens=tool_list_tokens)


def _solve(samples: list[Ingredients], counts: list[int]) -> Ingredients:
    """Return the scales at which each sample has its count, by the Gauss-Seidel method. None is negative."""
    scales = list(UNSCALED)
    for _ in range(SOLVER_ROUNDS):
        for own, (sample, tokens) in enumerate(zip(samples, counts, strict=True)):
            estimate = sum(amount * scale for amount, scale in zip(sample, scales, strict=True))
            scales[own] = max(0, scales[own] + (tokens - estimate) / sample[own])
    return Ingredients(*scales)


def _sample(name: str) -> str:
    return files(__package__).joinpath(f"samples/{name}.txt").read_text(encoding="utf-8")


def _sample_tools() -> list[Json]:
    """Return tools that, like a coding agent's, are about half prose and half schema."""
    descriptions = sorted(_sample("words").split("\n\n"), key=len)[-SAMPLE_TOOLS:]
    properties = {
        "file_path": {"type": "string", "description": "The absolute path of the file to search."},
        "output_mode": {"type": "string", "enum": ["content", "count"], "description": "What to show."},
        "limit": {"type": "integer", "description": "The most lines to return. By default it returns all."},
    }
    schema = {"type": "object", "properties": properties, "required": ["file_path"]}
    functions = [
        {"name": f"search_{number}", "description": description, "parameters": schema}
        for number, description in enumerate(descriptions)
    ]
    return [{"type": "function", "function": function} for function in functions]
