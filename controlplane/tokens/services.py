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

MIN_SECRET_CHARS = 32
_SECRET_PATTERN = rf"[A-Za-z0-9._~+/=-]{{{MIN_SECRET_CHARS},}}"
"""These are the characters of a bearer token in RFC 6750."""


@transaction.atomic
def create(
    actor: Actor, name: str, role: str, cluster: Cluster | None = None, days: float | None = None
) -> str:
    """Create a token and return its secret, which cannot be read again."""
    secret = f"tp_{new_secret()}"
    _store(actor, name, role, secret, cluster, days)
    return secret


@transaction.atomic
def register(actor: Actor, name: str, role: str, secret: str, cluster: Cluster | None = None) -> None:
    """Make the token of this name have a secret that the caller chose. If it already does, change nothing.

    Any other token of that name is revoked, so that its secret stops working and its sockets close.
    """
    if not re.fullmatch(_SECRET_PATTERN, secret):
        raise Refusal(
            f"a token's secret is {MIN_SECRET_CHARS} or more random letters and digits; "
            "`openssl rand -hex 32` makes one"
        )
    holder = every(actor).filter(digest=digest(secret)).first()
    if holder and holder.name != name:
        raise Conflict(f"the token {holder.name} already has that secret; give {name} a secret of its own")
    # An agent's token that was given no cluster has tied itself to one since, and stays tied.
    if holder and holder.role == role and cluster in (None, holder.cluster) and not holder.expires_at:
        return
    if every(actor).filter(name=name).exists():
        revoke(actor, name)
    _store(actor, name, role, secret, cluster, days=None)


def _store(
    actor: Actor, name: str, role: str, secret: str, cluster: Cluster | None, days: float | None
) -> None:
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

    expires_at = None if days is None else timezone.now() + timedelta(days=days)
    try:
        token = Token.objects.create(
            name=name, role=role, digest=digest(secret), cluster=cluster, expires_at=expires_at
        )
    except IntegrityError:
        raise Conflict(f"a token is already named {name}; choose another name, or revoke it first") from None
    audit.record(actor, "token.create", name, after=describe(token).model_dump())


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
