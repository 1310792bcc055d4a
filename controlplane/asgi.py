"""The web process: Django for HTTP, and Channels for the two sockets."""

import os

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application

from controlplane import interpreter

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")
http = get_asgi_application()

from controlplane.body_limit import limited  # noqa: E402
from controlplane.urls import socket_urlpatterns  # noqa: E402 (needs Django set up)

application = ProtocolTypeRouter({"http": limited(http), "websocket": URLRouter(socket_urlpatterns)})
interpreter.tune()
