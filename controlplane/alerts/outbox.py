"""The outbox has a `Delivery` for each alert and destination, until the destination has heard it resolve."""

from collections.abc import Iterable
from typing import NamedTuple

from django.conf import settings
from django.db.models import Q, QuerySet

from controlplane.access.actors import Actor
from controlplane.alerts import destinations, services
from controlplane.alerts.models import Alert, Delivery, DestinationState
from controlplane.alerts.notices import Destination, Notice

FORGET_AFTER_S = 86400
"""A destination that no worker has had in its settings for this long is forgotten."""


class DestinationHealth(NamedTuple):
    name: str
    waiting: int
    """The destination has yet to hear of this many alerts' present state."""
    delivered_at: float | None
    failing_since: float | None
    error: str


def add_fired(alerts: list[Alert]) -> None:
    """Owe each destination these alerts, which have just fired. The tick calls this in its transaction."""
    if alerts:
        _add(alerts, destinations.configured())


def add_firing(destination: Destination) -> None:
    """Owe a new destination the alerts that are firing now, and none of the past."""
    unknown = services.firing().exclude(deliveries__destination=destination.key)
    _add(unknown.select_related("cluster").order_by("pk"), [destination])


def _add(alerts: Iterable[Alert], recipients: list[Destination]) -> None:
    deliveries: list[Delivery] = []
    for alert in alerts:
        notice = _notice_of(alert).model_dump()
        deliveries += (Delivery(destination=each.key, alert=alert, notice=notice) for each in recipients)
    Delivery.objects.bulk_create(deliveries, ignore_conflicts=True)


def _notice_of(alert: Alert) -> Notice:
    url = settings.TWINPATH.url + services.incident_href(alert) if settings.TWINPATH.url else None
    return Notice(**services.describe(alert).model_dump(), url=url)


def every(destination: Destination) -> QuerySet[Delivery]:
    """Return the deliveries, oldest first. One that the destination refused goes behind the others."""
    deliveries = Delivery.objects.filter(destination=destination.key)
    return deliveries.select_related("alert__cluster").order_by("failures", "pk")


def waiting(destination: Destination) -> QuerySet[Delivery]:
    """Return the deliveries of those alerts whose present state the destination has not heard."""
    is_over = Q(alert=None) | Q(alert__resolved_at__isnull=False)
    return every(destination).filter(Q(heard_firing=False) | is_over)


def present_notice(delivery: Delivery, now: float) -> Notice:
    first = Notice.model_validate(delivery.notice)
    if delivery.alert is None:
        return first.resolved(f"The cluster {first.cluster} was deleted.", now)
    # The basis is one of the labels by which Alertmanager knows the alert, so it stays as it was.
    return _notice_of(delivery.alert).model_copy(update={"basis": first.basis})


def health(actor: Actor) -> list[DestinationHealth]:
    actor.require("viewer")
    states = DestinationState.objects.in_bulk()
    healths = []
    for destination in destinations.configured():
        state = states.get(destination.key, DestinationState())
        healths.append(
            DestinationHealth(
                name=destination.name,
                waiting=waiting(destination).count(),
                delivered_at=state.delivered_at,
                failing_since=state.failing_since,
                error=state.error,
            )
        )
    return healths


def expire(now: float) -> None:
    """Forget what is owed of alerts that are about to expire, and to destinations that are gone."""
    Delivery.objects.filter(alert__in=services.expired(now)).delete()
    keys = [destination.key for destination in destinations.configured()]
    DestinationState.objects.exclude(key__in=keys).filter(claimed_until__lt=now - FORGET_AFTER_S).delete()
    keys += DestinationState.objects.values_list("key", flat=True)
    Delivery.objects.exclude(destination__in=keys).delete()
