"""This module types a request that has reached one of the API's routes."""

from django.http import HttpRequest

from controlplane.access.actors import Actor


class ApiRequest(HttpRequest):
    auth: Actor
    """Ninja sets this to the actor whose bearer token came with the request."""
