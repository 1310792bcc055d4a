"""The interface of an engine protocol."""

from abc import ABC, abstractmethod

from agents.gateway.attempt import Attempt
from agents.gateway.retained import RetainedTurn
from agents.gateway.tokens.prefixes import Prompt
from twin.scheduling.engine_map import MappedEngine


class EngineProtocol(ABC):
    """One object serves all of a cluster's requests. What belongs to one request is in its `Attempt`.

    Both ways to serve are called after placing, and end with `attempt.answer_from`. They must:
    - raise `EngineFailure` to have other engines tried, or `Rejection` if the request is at fault;
    - give the engines the request's id, its class's priority, and the data-parallel rank;
    - release all that the engines hold for the request, however they end;
    - leave `attempt.fields` unchanged, because a retry sends them again.
    """

    takes_batches = False
    """The engines can hand over several prompts in one request. If not, the gateway splits a batch."""

    async def find_retained(self, prompt: Prompt) -> RetainedTurn | None:
        """Return the prompt's last turn, if a decode engine retains its KV. This is called before placing."""
        return None

    @abstractmethod
    async def serve_on_one(self, attempt: Attempt, engine: MappedEngine) -> None:
        """Have one engine compute the prompt and the answer."""

    @abstractmethod
    async def serve_on_pair(self, attempt: Attempt) -> None:
        """Have prefill compute the prompt and decode the answer. Call `attempt.prefilled` between the two."""
