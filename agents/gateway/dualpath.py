"""The DualPath connector's protocol: vLLM's two steps, with who reads, and what decode retains.

The connector's side of it is twinpath_connector/engine/params.py.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import uuid4

from agents.gateway.attempt import Attempt
from agents.gateway.bodies import Json
from agents.gateway.connectors import FIELD, ConnectorReply, Connectors
from agents.gateway.legs import Leg, Usage
from agents.gateway.prefixes import Prompt
from agents.gateway.retained import RetainedTurn, RetainedTurns
from agents.gateway.serving_cluster import Pair, ServingCluster
from agents.gateway.vllm import prefill_body, send_leg


class DualPath:
    def __init__(self, connectors: Connectors) -> None:
        self._connectors = connectors
        self._retained = RetainedTurns()

    async def find_retained(self, pool: ServingCluster, prompt: Prompt) -> RetainedTurn | None:
        """Return the prompt's last turn, if decode still has its KV. It may have made room for a read."""
        turn = self._retained.take(prompt)
        if turn is None or not pool.abilities.connector:
            return None
        return turn if await self._connectors.still_retains(turn.engine, turn.turn_id) else None

    @asynccontextmanager
    async def exchange(
        self, attempt: Attempt, prompt: Prompt, earlier: RetainedTurn | None
    ) -> AsyncIterator[Leg]:
        pair = attempt.pair
        prefill, decode = pair.engines["prefill"], pair.engines["decode"]
        turn_id = uuid4().hex
        if earlier and not pair.retained:
            self._connectors.forget_turn(earlier.engine, earlier.turn_id)
        peer = await self._connectors.meet(decode)
        route: Json = {"turn_id": turn_id}
        if peer and (attempt.pool.switches.second_path or pair.retained):
            route["decode_address"] = peer.address
            route["decode_share"] = _decode_share(pair)
            route["resumes"] = earlier.turn_id if earlier and pair.retained else None
        switches = attempt.pool.switches
        keep_s = 0 if switches.keep_in == "none" else switches.keep_s

        try:
            reply = await self._prefill(attempt, route)
            said = ConnectorReply.in_reply(reply)
            if said and said.path_failure:
                self._connectors.doubt(decode)
            if said and said.must_repeat:
                reply = await self._prefill(attempt, {"turn_id": turn_id})
                said = ConnectorReply.in_reply(reply)
            self._connectors.heard(prefill, said)
            attempt.prefilled(Usage.of(reply), handed_over=said is not None)

            ours = {"turn_id": turn_id, "keep_s": keep_s, "handoff": said.handoff if said else None}
            transfer = (reply["kv_transfer_params"] if said else {}) | {FIELD: ours}
            async with send_leg(attempt, decode, attempt.body | {"kv_transfer_params": transfer}) as leg:
                yield leg
        finally:
            # Even a decode engine that has answered may not have fetched the handoff, which holds HBM.
            self._connectors.forget_turn(prefill, turn_id)
        if keep_s:
            self._retained.add(prompt, decode, turn_id, keep_s)

    async def _prefill(self, attempt: Attempt, route: Json) -> Json:
        transfer = {"do_remote_decode": True, FIELD: route}
        body = prefill_body(attempt.body) | {"kv_transfer_params": transfer}
        watching = asyncio.create_task(self._report_end_of_read(attempt, route["turn_id"]))
        try:
            async with send_leg(attempt, attempt.pair.engines["prefill"], body) as leg:
                return await leg.json()
        finally:
            watching.cancel()

    async def _report_end_of_read(self, attempt: Attempt, turn_id: str) -> None:
        prefill = attempt.pair.engines["prefill"]
        if any(attempt.pair.reads.values()) and await self._connectors.wait_for_read(prefill, turn_id):
            attempt.read_ended()


def _decode_share(pair: Pair) -> float:
    """The gateway only estimates tokens, so it gives a share, and the connector counts the blocks."""
    tokens = sum(pair.reads.values())
    return pair.reads["decode"] / tokens if tokens else 0
