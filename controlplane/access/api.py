from typing import Literal

from ninja import Field, Query, Router, Schema, Status

from controlplane.access import audit, tokens, users
from controlplane.access.actors import Rank
from controlplane.clusters import services as clusters
from controlplane.rest import ApiRequest, Json, Page, Paging, page
from twin.schema import Name

router = Router(tags=["access"])
_AUDIT_KEYS = ("id", "at", "actor", "action", "subject", "before", "after", "reason")


class NewToken(Schema):
    name: Name
    role: Literal[Rank, "agent"]
    cluster: Name | None = Field(None, description="An agent's; by default the first that it reports to")
    days: float | None = Field(None, ge=0, le=36500, description="Until it expires; by default never")


class Account(Schema):
    role: Rank
    password: str | None = Field(None, max_length=1000)


@router.get("audit", response=Page)
def audit_log(request: ApiRequest, paging: Query[Paging]) -> Page:
    """Who changed what, newest first."""
    return page(
        audit.entries(request.auth), paging, lambda entry: {key: getattr(entry, key) for key in _AUDIT_KEYS}
    )


@router.get("tokens", response=Page)
def list_tokens(request: ApiRequest, paging: Query[Paging]) -> Page:
    return page(tokens.every(request.auth), paging, tokens.describe)


@router.post("tokens", response={201: Json})
def create_token(request: ApiRequest, new: NewToken) -> Status[Json]:
    """The token is shown this once."""
    cluster = clusters.get(request.auth, new.cluster) if new.cluster else None
    return Status(201, {"token": tokens.create(request.auth, new.name, new.role, cluster, new.days)})


@router.delete("tokens/{name}", response={204: None})
def revoke_token(request: ApiRequest, name: str) -> Status[None]:
    """Its sockets close."""
    tokens.revoke(request.auth, name)
    return Status(204, None)


@router.get("users", response=Page)
def list_users(request: ApiRequest, paging: Query[Paging]) -> Page:
    return page(users.every(request.auth), paging, users.describe)


@router.put("users/{name}", response=Json)
def save_user(request: ApiRequest, name: str, account: Account) -> Json:
    return users.describe(users.save(request.auth, name, account.role, account.password))


@router.delete("users/{name}", response={204: None})
def delete_user(request: ApiRequest, name: str) -> Status[None]:
    users.delete(request.auth, name)
    return Status(204, None)
