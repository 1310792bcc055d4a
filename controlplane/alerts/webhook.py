"""The webhook is posted each change in an alert's state, as JSON."""

from html import escape

import orjson

from controlplane.alerts.notices import Destination, Notice
from twin.io.http import HttpClient

PAYLOAD_VERSION = 1
_http = HttpClient(timeout_s=4, use_proxy=True)


class Webhook(Destination):
    batch_size = 100

    def __init__(self, url: str) -> None:
        super().__init__("webhook", url)
        # There is only one webhook, so what it has yet to hear follows it to a new URL.
        self.key = self.name
        self._url = url

    def send(self, notices: list[Notice]) -> None:
        lines = [f"{notice.headline} {notice.url}" if notice.url else notice.headline for notice in notices]
        payload = {
            "version": PAYLOAD_VERSION,
            # Chat services show `text`. Escaping it keeps a name from becoming a link or a mention.
            "text": escape("\n".join(lines), quote=False),
            "alerts": [notice.model_dump() for notice in notices],
        }
        _http.send("POST", self._url, orjson.dumps(payload))
