"""The Django request that a callback serves. Only a page that changes the user's own session needs it."""

from contextvars import ContextVar

from django.http import HttpRequest

current_request = ContextVar[HttpRequest]("request")
