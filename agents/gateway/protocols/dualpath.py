"""The DualPath connector's protocol: vLLM's two steps, and also who reads and what decode retains.

The connector's half of this protocol is in twinpath_connector/engine/params.py.
"""

from uuid import uuid4

from agents.gateway.attempt import Attempt
from agents.gateway.bodies import Json
from agents.gateway.connectors import PARAMS_KEY, ConnectorInfo, ConnectorRegistry
from agents.gateway.http_client import HttpClient
from agents.gateway.placement import Placement
from agents.gateway.protocols.vllm import VllmProtocol, answer_from_decode, ask_prefill
from agents.gateway.retained import RetainedTurn, RetainedTurns
from agents.gateway.tokens.prefixes import Prompt
from agents.tasks import start_job


class DualPathProtocol(VllmProtocol):
    def __init__(self, connectors: ConnectorRegistry, side_client: HttpClient) -> None:
        super().__init__(side_client)
        self._connectors = connectors
        self._retained = RetainedTurns()

    async def find_retained(self, prompt: Prompt) -> RetainedTurn | None:
        turn = self._retained.take(prompt)
        # Decode may have evicted the turn's KV to make room for a read.
        if turn and await self._connectors.reserve_turn(turn.engine, turn.turn_id):
            return turn
        return None

    async def _prefill_and_decode(self, attempt: Attempt) -> None:
        turn_id = uuid4().hex
        earlier_turn = attempt.earlier_turn
        if earlier_turn and not attempt.placement.retained:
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
            await answer_from_decode(attempt, reply, params)
        finally:
            # Even a decode engine that has answered may not have fetched the handoff, which holds HBM.
            self._connectors.release_turn(attempt.prefill, turn_id)
        if keep_s:
            self._retained.add(attempt.request.prompt, attempt.decode, turn_id, keep_s)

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
        attempt.handed_over = info is not None
        attempt.prefilled()
        return reply, info

    async def _post_prefill(self, attempt: Attempt, turn_id: str, read_params: Json) -> Json:
        params = {"do_remote_decode": True, PARAMS_KEY: {"turn_id": turn_id} | read_params}
        read_watcher = start_job(self._report_end_of_read(attempt, turn_id))
        try:
            return await ask_prefill(attempt, params)
        finally:
            read_watcher.cancel()

    async def _report_end_of_read(self, attempt: Attempt, turn_id: str) -> None:
        has_reads = any(attempt.placement.read_tokens.values())
        if has_reads and await self._connectors.wait_for_read(attempt.prefill, turn_id):
            attempt.read_ended()


def _read_params(attempt: Attempt, decode_info: ConnectorInfo | None) -> Json:
    """Return the params that tell prefill's connector which KV to take from decode."""
    placement = attempt.placement
    uses_decode = attempt.cluster.switches.second_path or placement.retained
    if decode_info is None or not uses_decode:
        return {}
    resumed_turn = attempt.earlier_turn if placement.retained else None
    return {
        "decode_address": decode_info.address,
        "decode_share": _decode_share(placement),
        "resumes": resumed_turn.turn_id if resumed_turn else None,
    }


def _decode_share(placement: Placement) -> float:
    """Return decode's share of the read. The gateway only estimates tokens, and the connector counts."""
    tokens = sum(placement.read_tokens.values())
    return placement.read_tokens["decode"] / tokens if tokens else 0
