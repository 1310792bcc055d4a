"""Facts about the current request. `dashboard.views` sets them, since Dash callbacks get no request."""

from contextvars import ContextVar
from typing import Any

from django.http import HttpRequest

from controlplane.access.actors import Actor

actor = ContextVar[Actor]("actor")
csrf_token = ContextVar[str]("csrf_token")
origin = ContextVar[str]("origin")
"""The origin is the control plane's scheme, host and port, as the browser knows them."""
request = ContextVar[HttpRequest]("request")
"""Only a page that changes the user's own session needs the whole request."""
draft = ContextVar[dict[str, Any]]("draft")
"""The draft is what was typed into the page's form, if the user comes back to it. `dashboard.app` sets it."""
