"""The services here create, revoke and check bearer tokens."""

import re
from datetime import timedelta

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from controlplane.access import audit
from controlplane.access.actors import MAX_TOKEN_DAYS, Actor
from controlplane.access.credentials import digest, new_secret
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict, NotFound, Refusal
from controlplane.tokens.models import Token
from controlplane.tokens.schemas import TokenDetail
from twin.schema import NAME_PATTERN


@transaction.atomic
def create(
    actor: Actor, name: str, role: str, cluster: Cluster | None = None, days: float | None = None
) -> str:
    """Create a token and return its secret, which cannot be read again."""
    actor.require("admin")
    if not re.fullmatch(NAME_PATTERN, name):
        raise Refusal("a token's name is up to 63 letters, digits, dots, dashes and underscores")
    if cluster and role != "agent":
        raise Refusal("only an agent's token is tied to a cluster; leave the cluster out")
    if days is not None and not 0 < days <= MAX_TOKEN_DAYS:
        raise Refusal(
            f"a token must last more than 0 days, and at most {MAX_TOKEN_DAYS:,}; "
            "leave the days out for one that never expires"
        )

    secret = f"tp_{new_secret()}"
    expires_at = None if days is None else timezone.now() + timedelta(days=days)
    try:
        token = Token.objects.create(
            name=name, role=role, digest=digest(secret), cluster=cluster, expires_at=expires_at
        )
    except IntegrityError:
        raise Conflict(f"a token is already named {name}; choose another name, or revoke it first") from None
    audit.record(actor, "token.create", name, after=describe(token).model_dump())
    return secret


@transaction.atomic
def revoke(actor: Actor, name: str) -> None:
    tokens = every(actor)
    token = tokens.filter(name=name).first() if re.fullmatch(NAME_PATTERN, name) else None
    if token is None:
        raise NotFound(f"no token is named {name!r:.80}")
    audit.record(actor, "token.revoke", name, before=describe(token).model_dump())
    token.delete()


def every(actor: Actor) -> QuerySet[Token]:
    actor.require("admin")
    return Token.objects.select_related("cluster").order_by("name")


def describe(token: Token) -> TokenDetail:
    return TokenDetail(
        name=token.name,
        role=token.role,
        cluster=token.cluster.name if token.cluster else None,
        expires_at=token.expires_at.isoformat() if token.expires_at else None,
        expired=token.has_expired,
    )


def valid() -> QuerySet[Token]:
    """Return the tokens that have not expired."""
    return Token.objects.exclude(expires_at__lte=timezone.now())


def with_secret(secret: str) -> QuerySet[Token]:
    """Return a query for the one valid token that has this secret."""
    return valid().filter(digest=digest(secret))


def authenticate(secret: str) -> Actor | None:
    token = with_secret(secret).first()
    return actor_of(token) if token else None


def actor_of(token: Token) -> Actor:
    return Actor(f"token {token.name}", token.role, token.cluster_id)
