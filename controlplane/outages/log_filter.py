"""An outage fails several tasks a second. Their tracebacks would bury its cause, and help to fill a disk."""

import logging
import time
from http import HTTPStatus

from kombu.exceptions import OperationalError as BrokerError
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import TimeoutError as RedisTimeoutError

from controlplane.outages.causes import detail_of, outage_of

REPEAT_AFTER_S = 60
_BROKER_ERRORS = (BrokerError, RedisConnectionError, RedisTimeoutError)


class OutagesInOneLine(logging.Filter):
    """This filter turns an outage's traceback into one line, and lets that through once a minute."""

    def __init__(self) -> None:
        super().__init__()
        self._repeat_at: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        _, error, _ = record.exc_info or (None, None, None)
        if error is None:
            # Django logs the path of each such reply, and a login link's path is a secret.
            return getattr(record, "status_code", None) != HTTPStatus.SERVICE_UNAVAILABLE
        if outage := outage_of(error):
            cause = outage.value
            detail = detail_of(error)
        elif isinstance(error, _BROKER_ERRORS) or isinstance(error.__context__, _BROKER_ERRORS):
            cause = "the task broker does not answer"
            detail = str(error)
        else:
            return True

        now = time.monotonic()
        if now < self._repeat_at.get(cause, now):
            return False
        self._repeat_at[cause] = now + REPEAT_AFTER_S
        record.msg = "%s (%s)"
        record.args = (cause, detail)
        record.exc_info = None
        return True
