"""Who is asking, for Dash callbacks, which get no Django request."""

from contextvars import ContextVar

from controlplane.access.actors import Actor

actor = ContextVar[Actor]("actor")
csrf_token = ContextVar[str]("csrf_token")
