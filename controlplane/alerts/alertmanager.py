"""Alertmanager takes alerts by its API v2.

It knows an alert by its labels alone, keeps alerts only in memory, and ends one whose `endsAt` has passed.
"""

import time
from datetime import UTC, datetime

import orjson
from pydantic.alias_generators import to_pascal

from controlplane.alerts.notices import Destination, Notice
from controlplane.replies import Json
from twin.io.http import FetchError, HttpClient

ALERTS_PATH = "/api/v2/alerts"
LIFETIME_S = 600
"""A firing alert outlasts a silence of this long, so that an upgrade of Twinpath resolves nothing."""
_http = HttpClient(timeout_s=4, use_proxy=True)


class Alertmanager(Destination):
    batch_size = None
    repeat_every_s = 15

    def __init__(self, name: str, url: str) -> None:
        super().__init__(name, url)
        self._url = url.rstrip("/").removesuffix(ALERTS_PATH) + ALERTS_PATH

    def send(self, notices: list[Notice]) -> None:
        # An alert that came back has the labels of its resolved forerunner, and the last one posted wins.
        oldest_first = sorted(notices, key=lambda notice: notice.fired_at)
        body = orjson.dumps([_postable_alert(notice) for notice in oldest_first])
        answer = _http.fetch("POST", self._url, body)
        # A redirect turns the POST into a GET, which succeeds with a list of alerts or a page to sign in on.
        if answer.lstrip().startswith((b"[", b"<")):
            raise FetchError("the address redirects, or is not Alertmanager's; give its final address")


def _postable_alert(notice: Notice) -> Json:
    if notice.resolved_at is None:
        ends_at = time.time() + LIFETIME_S
    else:
        # The earlier time is in the past even for an Alertmanager whose clock is a little behind.
        ends_at = notice.cleared_at or notice.resolved_at
    return {
        "labels": {
            "alertname": f"Twinpath{to_pascal(notice.kind)}",
            "cluster": notice.cluster,
            "basis": notice.basis,
            "kind": notice.kind,
            "subject": notice.subject,
            "severity": notice.severity,
        },
        "annotations": {"summary": notice.summary, "incident_url": notice.url},
        "startsAt": datetime.fromtimestamp(min(notice.fired_at, ends_at), UTC),
        "endsAt": datetime.fromtimestamp(ends_at, UTC),
        "generatorURL": notice.url,
    }
