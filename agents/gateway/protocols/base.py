"""The interface of an engine protocol."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager

from agents.gateway.attempt import Attempt
from agents.gateway.engine_client import EngineResponse
from agents.gateway.prefixes import Prompt
from agents.gateway.retained import RetainedTurn


class EngineProtocol(ABC):
    """One object serves all of the gateway's requests. What belongs to one request is in its `Attempt`."""

    takes_batches = False
    """The engines can hand over several prompts in one request. If not, the gateway splits a batch."""

    async def find_retained(self, prompt: Prompt) -> RetainedTurn | None:
        """Return the prompt's last turn, if a decode engine retains its KV. This is called before placing."""
        return None

    @abstractmethod
    def exchange(self, attempt: Attempt) -> AbstractAsyncContextManager[EngineResponse]:
        """Send the request to both engines, and yield decode's response. This is called after placing.

        A protocol must:
        - call `attempt.prefilled` when prefill has ended, and before it yields;
        - wait on an engine only within `attempt.cluster.watching`, so that a dead engine ends the wait;
        - raise `EngineFailure` to have other engines tried, or `Rejection` if the request is at fault;
        - release all that the engines hold for the request, however the block is left;
        - leave `attempt.body` unchanged, because a retry sends it again.
        """
