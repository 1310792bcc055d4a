"""Other systems label things in their own ways. This module turns their labels into roles and names."""

import re

from twin.specs.roles import Role

MAX_NAME_CHARACTERS = 63
ROLE_BY_LABEL: dict[str, Role] = {
    "prefill": "prefill",
    "decode": "decode",
    "colocated": "colocated",
    # The rest are values of llm-d's label `llm-d.ai/role`.
    "encode-prefill": "prefill",
    "both": "colocated",
    "prefill-decode": "colocated",
    "encode-prefill-decode": "colocated",
}
"""vLLM's `kv_both` names no role: with NIXL, prefill and decode engines are started with it too."""


def as_name(text: str) -> str:
    """Turn any text, such as a host name or an address, into a valid name."""
    name = re.sub(r"[^A-Za-z0-9._-]", "-", text).lstrip("._-")
    return name[:MAX_NAME_CHARACTERS] or "unnamed"
