"""A state and a status are stored as JSON, of which a large cluster has megabytes, nearly all of it views.

msgspec reads and writes the views, and Pydantic the rest. The JSON is that which Pydantic alone would read.
"""

from typing import Any, TypeVar

import msgspec

from twin.telemetry.cluster_state import ClusterState, Status
from twin.telemetry.views import InstanceView, NodeView, SourceView, TrackedInstance

AnyStatus = TypeVar("AnyStatus", bound=Status)
JsonMembers = dict[str, msgspec.Raw]
"""The members of a JSON object are split apart, and each is still JSON."""

_STATE_VIEWS: dict[str, Any] = {
    "sources": dict[str, SourceView],
    "nodes": dict[str, NodeView],
    "instances": dict[str, TrackedInstance],
}
_STATUS_VIEWS: dict[str, Any] = {"nodes": list[NodeView], "instances": list[InstanceView]}
_FORMAT_KEY = "format"
_FORMAT = 2
"""A state without this mark may have its views' older keys, which only Pydantic knows."""


def split(json: str) -> JsonMembers:
    return msgspec.json.decode(json, type=JsonMembers)


def encode_state(state: ClusterState) -> str:
    others = split(state.model_dump_json(exclude=set(_STATE_VIEWS)))
    views = {name: getattr(state, name) for name in _STATE_VIEWS}
    return msgspec.json.encode({_FORMAT_KEY: _FORMAT} | others | views).decode()


def decode_state(json: str) -> ClusterState:
    members = split(json)
    if _FORMAT_KEY not in members:
        return ClusterState.model_validate_json(json)
    views = {name: msgspec.json.decode(members.pop(name), type=kind) for name, kind in _STATE_VIEWS.items()}
    return ClusterState.model_validate_json(msgspec.json.encode(members)).model_copy(update=views)


def decode_sources(json: str) -> dict[str, SourceView]:
    """Return `decode_state(json).sources`, without the cost of building the rest of the state."""
    return msgspec.json.decode(split(json).get("sources", b"{}"), type=dict[str, SourceView])


def decode_status(members: JsonMembers, kind: type[AnyStatus]) -> AnyStatus:
    views = {name: msgspec.json.decode(members[name], type=each) for name, each in _STATUS_VIEWS.items()}
    without_views = members | dict.fromkeys(_STATUS_VIEWS, msgspec.Raw(b"[]"))
    return kind.model_validate_json(msgspec.json.encode(without_views)).model_copy(update=views)
