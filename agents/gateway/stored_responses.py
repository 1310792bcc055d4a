"""An engine keeps a stored response in its own memory, so the response's id says which engine that is.

The gateway then needs no record of it, and any gateway can route the next turn, even after a restart.
"""

import re
import secrets

from xxhash import xxh32_hexdigest

from twin.scheduling.engine_map import EngineId

_RESPONSE_ID = re.compile(r"resp_(?P<tag>[0-9a-f]{8})[0-9a-f]{32}(_[\w.-]+)?", re.ASCII)
_UNSAFE_IN_A_PATH = re.compile(r"[^\w.-]", re.ASCII)


def holder_tag(cluster_name: str, engine: EngineId) -> str:
    return xxh32_hexdigest(f"{cluster_name} {engine.instance} {engine.rank}".encode())


def new_response_id(cluster_name: str, holder: EngineId, client_id: str | None) -> str:
    """Return an id that nobody can guess. Engines log this id alone, so it ends with the client's own."""
    response_id = f"resp_{holder_tag(cluster_name, holder)}{secrets.token_hex(16)}"
    return f"{response_id}_{_UNSAFE_IN_A_PATH.sub('-', client_id)}" if client_id else response_id


def tag_in(response_id: str) -> str | None:
    """Return the holder's tag, or None if no gateway made the id."""
    match = _RESPONSE_ID.fullmatch(response_id)
    return match["tag"] if match else None
