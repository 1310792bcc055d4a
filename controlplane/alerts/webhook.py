"""Tells the webhook of each change in an alert's state, at least once."""

import logging
from html import escape

import orjson
from django.conf import settings

from controlplane.alerts.models import Alert
from controlplane.alerts.services import describe
from twin.io.http import FetchError, HttpClient

log = logging.getLogger(__name__)
PAYLOAD_VERSION = 1
MAX_ALERTS = 100
_http = HttpClient(timeout_s=4, use_proxy=True)


def deliver() -> None:
    """Post the oldest undelivered alerts. If that fails, they stay undelivered until the next call."""
    undelivered = Alert.objects.filter(undelivered=True).select_related("cluster").order_by("pk")
    alerts = list(undelivered[:MAX_ALERTS])
    url = settings.TWINPATH.alert_webhook
    if not alerts or not url:
        return
    try:
        _http.send("POST", url, _payload(alerts))
    except FetchError as error:
        log.warning("the webhook did not take %d alerts, which will be sent again: %s", len(alerts), error)
        return
    for alert in alerts:
        # An alert that was resolved meanwhile does not match, so its resolution is still delivered.
        Alert.objects.filter(pk=alert.pk, resolved_at=alert.resolved_at).update(undelivered=False)


def _payload(alerts: list[Alert]) -> bytes:
    items = [describe(alert).model_dump() for alert in alerts]
    lines = "\n".join("[{state}] {cluster} ({basis}): {summary}".format(**item) for item in items)
    # Chat services show `text`. Escaping it keeps a name from becoming a link or a mention.
    return orjson.dumps({"version": PAYLOAD_VERSION, "text": escape(lines, quote=False), "alerts": items})
