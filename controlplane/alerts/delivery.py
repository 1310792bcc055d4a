"""Workers tell each destination of each change in an alert's state, at least once."""

import logging
import time
from threading import Thread

from django.db import connection, transaction
from django.db.models import F

from controlplane.alerts import destinations, outbox
from controlplane.alerts.models import Delivery, DestinationState
from controlplane.alerts.notices import Destination, Notice
from twin.io.http import FetchError

log = logging.getLogger(__name__)
CLAIM_S = 45
"""A claim outlasts the slowest send. If its worker dies, another takes the destination after this long."""


def start() -> list[Thread]:
    """Start a thread for each destination, so that a slow one holds up neither the others nor a worker."""
    threads = [
        Thread(target=_deliver_in_thread, args=[destination], name=destination.name, daemon=True)
        for destination in destinations.configured()
    ]
    for thread in threads:
        thread.start()
    return threads


def _deliver_in_thread(destination: Destination) -> None:
    try:
        deliver(destination)
    except Exception:
        log.exception("alerts cannot be delivered to %s", destination.name)
    finally:
        connection.close()


def deliver(destination: Destination) -> None:
    """Send what the destination is owed, unless another worker is doing so. What fails stays owed."""
    claim = _Claim(destination)
    if not claim.take():
        return
    try:
        outbox.add_firing(destination)
        for batch in _batches(destination):
            if not (claim.renew() and _send(destination, batch)):
                break
    finally:
        claim.release()


class _Claim:
    """A claim gives one worker a destination for a while. It holds no lock in the database meanwhile."""

    def __init__(self, destination: Destination) -> None:
        DestinationState.objects.get_or_create(key=destination.key)
        self._state = DestinationState.objects.filter(key=destination.key)
        self._until = 0.0

    def take(self) -> bool:
        now = time.time()
        self._until = now + CLAIM_S
        return bool(self._state.filter(claimed_until__lte=now).update(claimed_until=self._until))

    def renew(self) -> bool:
        return self._move_end_to(time.time() + CLAIM_S)

    def release(self) -> None:
        self._move_end_to(time.time())

    def _move_end_to(self, until: float) -> bool:
        is_still_held = bool(self._state.filter(claimed_until=self._until).update(claimed_until=until))
        self._until = until
        return is_still_held


def _batches(destination: Destination) -> list[list[Delivery]]:
    if _repeat_is_due(destination):
        # Even an empty batch is sent, since it shows a wrong address before the first alert does.
        return [list(outbox.every(destination))]
    waiting = list(outbox.waiting(destination))
    if not waiting:
        return []
    if destination.batch_size is None:
        return [list(outbox.every(destination))]
    size = destination.batch_size
    return [waiting[first : first + size] for first in range(0, len(waiting), size)]


def _repeat_is_due(destination: Destination) -> bool:
    if destination.repeat_every_s is None:
        return False
    delivered_at = DestinationState.objects.get(key=destination.key).delivered_at
    return delivered_at is None or time.time() >= delivered_at + destination.repeat_every_s


def _send(destination: Destination, batch: list[Delivery]) -> bool:
    """Send one batch, record the outcome, and return whether the destination took it."""
    now = time.time()
    notices = {delivery.pk: outbox.present_notice(delivery, now) for delivery in batch}
    # The pool's connections are few, and a tick may need this one while the destination takes its time.
    connection.close()
    try:
        destination.send(list(notices.values()))
    except FetchError as error:
        _record_failure(destination, notices, str(error), now)
        return False
    except Exception as error:
        # Its text may hold the destination's address, which is a secret.
        _record_failure(destination, notices, f"sending failed with {type(error).__name__}", now)
        return False
    _record_success(destination, notices, now)
    return True


@transaction.atomic
def _record_success(destination: Destination, notices: dict[int, Notice], now: float) -> None:
    # An alert that was resolved during the send keeps its delivery, so its resolution is still sent.
    resolved = [pk for pk, notice in notices.items() if notice.state == "resolved"]
    Delivery.objects.filter(pk__in=resolved).delete()
    Delivery.objects.filter(pk__in=notices, heard_firing=False).update(heard_firing=True, failures=0)
    state = DestinationState.objects.filter(key=destination.key)
    state.update(delivered_at=now, failing_since=None, error="")


@transaction.atomic
def _record_failure(destination: Destination, notices: dict[int, Notice], error: str, now: float) -> None:
    Delivery.objects.filter(pk__in=notices).update(failures=F("failures") + 1)
    state = DestinationState.objects.filter(key=destination.key)
    state.filter(failing_since=None).update(failing_since=now)
    if state.exclude(error=error).update(error=error):
        log.warning("%s takes no alerts, which will be sent again until it does: %s", destination.name, error)
