"""Facts about the current request. `dashboard.views` sets them, since Dash callbacks get no request."""

from contextvars import ContextVar

from controlplane.access.actors import Actor

actor = ContextVar[Actor]("actor")
csrf_token = ContextVar[str]("csrf_token")
origin = ContextVar[str]("origin")
"""The origin is the control plane's scheme, host and port, as the browser knows them."""
