"""A notice is what a destination is told of an alert. Each kind of destination is a `Destination`."""

import hashlib
from abc import ABC, abstractmethod
from typing import Literal, Self

from controlplane.alerts.schemas import AlertDetail
from twin.telemetry.alert_conditions import LOSS_KINDS

Severity = Literal["critical", "warning"]
TEST_KIND = "test"
CRITICAL_KINDS = (*LOSS_KINDS, "slo", "class_ttft", "class_tpot")
"""These alerts say that capacity is lost or that users feel it. The others say why, or warn ahead."""


class Notice(AlertDetail):
    url: str | None
    """The link opens the alert's incident. It is None while `TWINPATH_URL` is unset."""

    @classmethod
    def for_test(cls, url: str, now: float) -> Self:
        """Return a firing notice that stands for no alert. It takes the route of a real cluster's loss."""
        return cls(
            cluster="test",
            basis="measured",
            state="firing",
            id=0,
            kind=TEST_KIND,
            subject="delivery",
            summary="This is a test from `twinpath alerts test`. Nothing is wrong.",
            started_at=now,
            fired_at=now,
            cleared_at=None,
            resolved_at=None,
            url=url,
        )

    @property
    def severity(self) -> Severity:
        return "critical" if self.kind in (*CRITICAL_KINDS, TEST_KIND) else "warning"

    @property
    def headline(self) -> str:
        return f"[{self.state}] {self.cluster} ({self.basis}): {self.summary}"

    def resolved(self, summary: str, now: float) -> Self:
        """Return the notice that ends an alert which has no row in the database."""
        return self.model_copy(update={"state": "resolved", "summary": summary, "resolved_at": now})


class Destination(ABC):
    batch_size: int | None
    """One call of `send` takes at most this many notices. None stands for any number."""
    repeat_every_s: float | None = None
    """A destination that forgets is told of every firing alert again this often."""

    def __init__(self, name: str, url: str) -> None:
        self.name = name
        """Pages, logs and metrics show the name, since the URL is a secret."""
        self.key = hashlib.sha256(url.encode()).hexdigest()
        """The database knows the destination by this key, wherever its URL stands in a list."""

    @abstractmethod
    def send(self, notices: list[Notice]) -> None:
        """Send the notices, or raise a `FetchError` whose message holds no secret."""
