"""The web process serves HTTP with Django, and the two sockets with Channels."""

import os

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application

from controlplane import interpreter

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")
http = get_asgi_application()

# These modules import models, which needs Django to be set up.
from controlplane.body_limit import limited  # noqa: E402
from controlplane.urls import socket_urlpatterns  # noqa: E402

application = ProtocolTypeRouter({"http": limited(http), "websocket": URLRouter(socket_urlpatterns)})
interpreter.tune()
