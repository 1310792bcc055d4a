"""The DualPath connector's protocol: vLLM's two steps, and also who reads and what decode retains.

The connector's half of this protocol is in twinpath_connector/engine/params.py.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import uuid4

from agents.gateway.attempt import Attempt
from agents.gateway.bodies import Json
from agents.gateway.connectors import PARAMS_KEY, ConnectorInfo, ConnectorRegistry
from agents.gateway.engine_client import EngineResponse
from agents.gateway.prefixes import Prompt
from agents.gateway.protocols.base import EngineProtocol
from agents.gateway.protocols.vllm import post_to_vllm, prefill_body
from agents.gateway.retained import RetainedTurn, RetainedTurns
from agents.gateway.serving_cluster import Pair
from agents.gateway.usage import TokenUsage


class DualPathProtocol(EngineProtocol):
    def __init__(self, connectors: ConnectorRegistry) -> None:
        self._connectors = connectors
        self._retained = RetainedTurns()

    async def find_retained(self, prompt: Prompt) -> RetainedTurn | None:
        turn = self._retained.take(prompt)
        # Decode may have evicted the turn's KV to make room for a read.
        if turn and await self._connectors.reserve_turn(turn.engine, turn.turn_id):
            return turn
        return None

    @asynccontextmanager
    async def exchange(self, attempt: Attempt) -> AsyncIterator[EngineResponse]:
        turn_id = uuid4().hex
        earlier_turn = attempt.earlier_turn
        if earlier_turn and not attempt.pair.retained:
            self._connectors.release_turn(earlier_turn.engine, earlier_turn.turn_id)
        decode_info = await self._connectors.discover(attempt.decode)
        read_params = _read_params(attempt, decode_info)
        switches = attempt.cluster.switches
        keep_s = 0 if switches.keep_in == "none" else switches.keep_s
        try:
            reply, prefill_info = await self._prefill(attempt, turn_id, read_params)
            handover = reply["kv_transfer_params"] if prefill_info else {}
            handoff = prefill_info.handoff if prefill_info else None
            params = handover | {PARAMS_KEY: {"turn_id": turn_id, "keep_s": keep_s, "handoff": handoff}}
            body = attempt.body | {"kv_transfer_params": params}
            async with post_to_vllm(attempt, attempt.decode, body) as response:
                yield response
        finally:
            # Even a decode engine that has answered may not have fetched the handoff, which holds HBM.
            self._connectors.release_turn(attempt.prefill, turn_id)
        if keep_s:
            self._retained.add(attempt.prompt, attempt.decode, turn_id, keep_s)

    async def _prefill(
        self, attempt: Attempt, turn_id: str, read_params: Json
    ) -> tuple[Json, ConnectorInfo | None]:
        """Run the prefill, and return its reply with the connector's part of that reply."""
        reply = await self._post_prefill(attempt, turn_id, read_params)
        info = ConnectorInfo.in_reply(reply)
        if info and info.path_failure:
            self._connectors.rediscover(attempt.decode)
        if info and info.must_repeat:
            # A failed layerwise load has spoiled the pass. The repeat takes no KV from decode.
            reply = await self._post_prefill(attempt, turn_id, {})
            info = ConnectorInfo.in_reply(reply)
        self._connectors.update(attempt.prefill, info)
        attempt.prefilled(TokenUsage.of(reply), handed_over=info is not None)
        return reply, info

    async def _post_prefill(self, attempt: Attempt, turn_id: str, read_params: Json) -> Json:
        params = {"do_remote_decode": True, PARAMS_KEY: {"turn_id": turn_id} | read_params}
        body = prefill_body(attempt.body) | {"kv_transfer_params": params}
        read_watcher = asyncio.create_task(self._report_end_of_read(attempt, turn_id))
        try:
            async with post_to_vllm(attempt, attempt.prefill, body) as response:
                return await response.json()
        finally:
            read_watcher.cancel()

    async def _report_end_of_read(self, attempt: Attempt, turn_id: str) -> None:
        has_reads = any(attempt.pair.read_tokens.values())
        if has_reads and await self._connectors.wait_for_read(attempt.prefill, turn_id):
            attempt.read_ended()


def _read_params(attempt: Attempt, decode_info: ConnectorInfo | None) -> Json:
    """Return the params that tell prefill's connector which KV to take from decode."""
    pair = attempt.pair
    uses_decode = attempt.cluster.switches.second_path or pair.retained
    if decode_info is None or not uses_decode:
        return {}
    resumed_turn = attempt.earlier_turn if pair.retained else None
    return {
        "decode_address": decode_info.address,
        "decode_share": _decode_share(pair),
        "resumes": resumed_turn.turn_id if resumed_turn else None,
    }


def _decode_share(pair: Pair) -> float:
    """Return decode's share of the read. The gateway only estimates tokens, and the connector counts."""
    tokens = sum(pair.read_tokens.values())
    return pair.read_tokens["decode"] / tokens if tokens else 0
