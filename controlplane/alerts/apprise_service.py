"""Apprise sends alerts to Slack, PagerDuty and the other services that it knows."""

import re
from textwrap import shorten

from apprise import Apprise, AppriseAsset, AppriseResult, NotifyFormat, NotifyType
from apprise.plugins.pagerduty import NotifyPagerDuty, PagerDutyAction

from controlplane.alerts.notices import Destination, Notice
from twin.io.http import FetchError

TIMEOUT_S = 20
_HTTP_STATUS = re.compile(r"\berror=(\d{3})\b")
# Without these, a message would carry Apprise's own name, and images from its site.
_SENDER = AppriseAsset(app_id="Twinpath", app_desc="Twinpath", image_url_mask="", image_url_logo="")


class AppriseService(Destination):
    batch_size = 1

    def __init__(self, name: str, url: str) -> None:
        super().__init__(name, url)
        self._apprise = Apprise(asset=_SENDER)
        # `add` would split a string at its commas, so it is given a list.
        self._apprise.add([url])

    def send(self, notices: list[Notice]) -> None:
        service = self._apprise[0]
        for notice in notices:
            if isinstance(service, NotifyPagerDuty):
                _aim_at_incident(service, notice)
                self._notify(notice, "", shorten(notice.headline, NotifyPagerDuty.body_maxlen))
            else:
                title = f"[{notice.state}] {notice.cluster} ({notice.basis}): {notice.kind} {notice.subject}"
                self._notify(notice, title, f"{notice.summary}\n{notice.url}")

    def _notify(self, notice: Notice, title: str, body: str) -> None:
        # Apprise escapes a body that is declared as text, so that a name cannot become a mention or a link.
        with self._apprise.notify(
            body, title, _notify_type(notice), body_format=NotifyFormat.TEXT, timeout=TIMEOUT_S
        ) as result:
            if not result:
                raise FetchError(_cause_of_failure(result))


def _aim_at_incident(service: NotifyPagerDuty, notice: Notice) -> None:
    """Have the next event open or resolve this alert's own incident. By default each event opens one."""
    service.action = PagerDutyAction.MAP
    service.dedup = f"twinpath/{notice.cluster}/{notice.kind}/{notice.subject}/{notice.id}"
    service.click = notice.url


def _notify_type(notice: Notice) -> NotifyType:
    if notice.state == "resolved":
        return NotifyType.SUCCESS
    return NotifyType.FAILURE if notice.severity == "critical" else NotifyType.WARNING


def _cause_of_failure(result: AppriseResult) -> str:
    """Take only the HTTP status from Apprise's log, whose other words may hold a key."""
    for entry in result.logs():
        if status := _HTTP_STATUS.search(entry.message):
            return f"HTTP Error {status[1]}"
    return "the service could not be reached in time, or refused the message"
