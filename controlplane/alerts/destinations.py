"""This module makes the destinations that the settings name."""

from django.conf import settings

from controlplane.alerts.alertmanager import Alertmanager
from controlplane.alerts.notices import Destination
from controlplane.alerts.webhook import Webhook


def configured() -> list[Destination]:
    """Return every destination. One from a list is named for its kind and its place there, as `slack-2`."""
    destinations: list[Destination] = []
    if settings.TWINPATH.alert_webhook:
        destinations.append(Webhook(settings.TWINPATH.alert_webhook))
    for place, url in enumerate(settings.TWINPATH.alertmanager_url, 1):
        destinations.append(Alertmanager(f"alertmanager-{place}", url))
    for place, url in enumerate(settings.TWINPATH.notify_urls, 1):
        # Apprise is slow to import, so only those who use it wait for it.
        from controlplane.alerts.apprise_service import AppriseService

        scheme, _, _ = url.partition("://")
        destinations.append(AppriseService(f"{scheme.lower()}-{place}", url))
    return destinations
