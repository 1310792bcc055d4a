"""Tells the webhook of each alert's state, at least once."""

import logging
from html import escape
from http.client import HTTPException
from urllib.request import Request, urlopen

import orjson
from django.conf import settings

from controlplane.alerts.models import Alert
from controlplane.alerts.services import describe

log = logging.getLogger(__name__)
VERSION = 1
MOST_ALERTS = 100
TIMEOUT_S = 4


def deliver() -> None:
    alerts = list(
        Alert.objects.filter(undelivered=True).select_related("cluster").order_by("pk")[:MOST_ALERTS]
    )
    if not (alerts and settings.TWINPATH.alert_webhook):
        return
    items = [describe(alert) for alert in alerts]
    lines = "\n".join("[{state}] {cluster} ({basis}): {summary}".format(**item) for item in items)
    # `text` is what chat services show. Escaped, a name in it cannot become a link or a mention.
    body = orjson.dumps({"version": VERSION, "text": escape(lines, quote=False), "alerts": items})
    try:
        request = Request(settings.TWINPATH.alert_webhook, body, {"Content-Type": "application/json"})
        urlopen(request, timeout=TIMEOUT_S).close()
    except (OSError, HTTPException) as error:
        log.warning("the webhook did not take %d alerts, which will be sent again: %s", len(alerts), error)
        return
    for alert in alerts:  # one that has resolved meanwhile is still to be told
        Alert.objects.filter(pk=alert.pk, resolved_at=alert.resolved_at).update(undelivered=False)
