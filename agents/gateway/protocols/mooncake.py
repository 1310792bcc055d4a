"""vLLM's MooncakeConnector returns no handover, so the router must make one."""

from http import HTTPStatus

import msgspec

from agents.gateway.bodies import Json
from agents.gateway.engine_client import PROBE_TIMEOUT_S, host_of
from agents.gateway.errors import EngineFailure, FailureKind
from agents.gateway.http_client import HttpClient
from twin.scheduling.engine_map import MappedEngine


class _Registration(msgspec.Struct):
    engine_id: str


_QUERY_DECODER = msgspec.json.Decoder(dict[int, _Registration])


async def mooncake_handover(client: HttpClient, prefill: MappedEngine, transfer_id: str) -> Json:
    """Return decode's params. The engine's id changes when it restarts, so it is asked for each time."""
    address = f"http://{host_of(prefill.instance)}:{prefill.instance.bootstrap_port}"
    page = await client.fetch("GET", address, "/query", PROBE_TIMEOUT_S)
    try:
        registrations = _QUERY_DECODER.decode(page.body) if page and page.status == HTTPStatus.OK else {}
    except msgspec.DecodeError:
        registrations = {}
    if prefill.rank not in registrations:
        cause = (
            f"has no Mooncake bootstrap server for rank {prefill.rank} at {address}, so check bootstrap_port"
        )
        raise EngineFailure(prefill.instance, cause, FailureKind.BROKEN)
    return {
        "do_remote_decode": False,
        "do_remote_prefill": True,
        "remote_bootstrap_addr": address,
        "remote_engine_id": registrations[prefill.rank].engine_id,
        "transfer_id": transfer_id,
    }
