"""Tells a target whose scrapes are late from one that is down, has fallen silent, or has left.

A scrape's age says nothing by itself, because remote write may deliver every scrape late. So silence is
counted only while the scrapes of other targets go on arriving.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from agents.prometheus.client import TargetKey
from agents.prometheus.scrape_log import MISSED_SCRAPES, SHARD_SKEW_S, ScrapeLog
from agents.prometheus.target import PoolTarget

BEHIND_JOB_S = 45
"""Beyond its missed scrapes, a target may fall this much further behind the others of its job."""
BEHIND_FLEET_S = 150
"""A job may have a sender of its own, so a whole job may fall this much further behind the others."""
BATCH_S = 30
"""A sender may hold scrapes back for this long, to send them together. A longer pause is not counted."""
LOOKBACK_S = 300
"""By default, Prometheus takes a series to be current for this long after its last point."""


@dataclass
class Presence:
    newest_at: float
    interval_s: float
    heard_at: float
    """The newest scrape was first seen at this time."""
    behind_job_s: float = 0
    """The scrapes of others in its job have been arriving for this long since."""
    behind_fleet_s: float = 0
    is_down: bool = False
    has_had_up_series: bool = False
    left_at: float | None = None
    lagging_since: dict[float, float] = field(default_factory=dict)
    """Some series end at each key, before the newest scrape. That was first seen at the key's value."""

    @property
    def missed_s(self) -> float:
        return MISSED_SCRAPES * self.interval_s

    @property
    def is_silent(self) -> bool:
        is_behind_job = self.behind_job_s > self.missed_s + BEHIND_JOB_S
        return is_behind_job or self.behind_fleet_s > self.missed_s + BEHIND_FLEET_S

    @property
    def answers(self) -> bool:
        return not (self.is_down or self.is_silent or self.left_at)

    def is_awaited(self, now: float) -> bool:
        """Say whether a next scrape is expected. It will count what a failed scrape has missed."""
        has_stayed_down = self.is_down and now - self.heard_at > self.missed_s + BEHIND_JOB_S
        return not (has_stayed_down or self.is_silent or self.left_at)

    def complete_until(self, now: float) -> float:
        """Return the time up to which every series has arrived. One that stays behind has been dropped."""
        on_their_way = [end for end, since in self.lagging_since.items() if now - since <= SHARD_SKEW_S]
        return min(on_their_way, default=self.newest_at)

    def take_log(self, scrape_log: ScrapeLog, now: float) -> None:
        if scrape_log.newest_at > self.newest_at:
            self.heard_at = now
            self.behind_job_s = 0
            self.behind_fleet_s = 0
        self.newest_at = scrape_log.newest_at
        self.interval_s = scrape_log.interval_s
        early_ends = scrape_log.ends - {scrape_log.newest_at}
        self.lagging_since = {end: self.lagging_since.get(end, now) for end in early_ends}

    def take_up(self, is_up: bool | None, now: float) -> None:
        """Take in the target's series `up`, which is None if Prometheus has no current one."""
        if is_up is not None:
            self.has_had_up_series = True
            self.is_down = not is_up
            self.left_at = None
        elif self.left_at is None:
            # Unless `up` has merely grown too old, Prometheus has ended it, and scrapes the target no more.
            may_have_expired = now - self.newest_at > LOOKBACK_S - self.interval_s - SHARD_SKEW_S
            has_ended = self.has_had_up_series and (self.is_down or not may_have_expired)
            # Federated series may never come with `up`. Such a target has left only once it is silent.
            if has_ended or self.is_silent:
                self.left_at = now
        elif self.newest_at > self.left_at:
            self.has_had_up_series = False
            self.is_down = False
            self.left_at = None


class FleetPresence:
    def __init__(self) -> None:
        self.targets: dict[PoolTarget, Presence] = {}

    def update(
        self, logs: Mapping[PoolTarget, ScrapeLog], is_up: Mapping[TargetKey, bool], now: float
    ) -> None:
        """Take in the logs of the targets that Prometheus lists now."""
        heard = {
            identity: scrape_log
            for identity, scrape_log in logs.items()
            if identity in self.targets and scrape_log.newest_at > self.targets[identity].newest_at
        }
        self._count_silence(heard, now)
        self._add_new_targets(logs)
        for identity, scrape_log in logs.items():
            self.targets[identity].take_log(scrape_log, now)
        for identity, presence in list(self.targets.items()):
            presence.take_up(is_up.get(identity.key), now)
            if presence.left_at and identity not in logs:
                del self.targets[identity]

    def _count_silence(self, heard: Mapping[PoolTarget, ScrapeLog], now: float) -> None:
        """Add to each target's silence the time in which the scrapes that have just come were arriving."""
        if not heard:
            return
        job_heard_at = defaultdict[str, float](float)
        for identity, presence in self.targets.items():
            job_heard_at[identity.key.job] = max(job_heard_at[identity.key.job], presence.heard_at)
        job_flowed_s = {
            identity.key.job: min(now - job_heard_at[identity.key.job], scrape_log.interval_s + BATCH_S)
            for identity, scrape_log in heard.items()
        }
        fleet_flowed_s = min(now - max(job_heard_at.values()), *job_flowed_s.values())
        for identity, presence in self.targets.items():
            presence.behind_job_s += job_flowed_s.get(identity.key.job, 0)
            presence.behind_fleet_s += fleet_flowed_s

    def _add_new_targets(self, logs: Mapping[PoolTarget, ScrapeLog]) -> None:
        """When a new target's scrapes arrived is unknown, so go by the times at which they were taken."""
        job_newest_at = defaultdict[str, float](float)
        for identity, scrape_log in logs.items():
            job_newest_at[identity.key.job] = max(job_newest_at[identity.key.job], scrape_log.newest_at)
        fleet_newest_at = max(job_newest_at.values(), default=0)
        for identity in logs.keys() - self.targets.keys():
            scrape_log = logs[identity]
            self.targets[identity] = Presence(
                newest_at=scrape_log.newest_at,
                interval_s=scrape_log.interval_s,
                heard_at=scrape_log.newest_at,
                behind_job_s=job_newest_at[identity.key.job] - scrape_log.newest_at,
                behind_fleet_s=fleet_newest_at - scrape_log.newest_at,
            )

    def has_stalled(self, now: float) -> bool:
        """Say whether no scrape at all has come for long. That is a fault of Prometheus, not of the fleet."""
        answering = [each for each in self.targets.values() if each.answers]
        overdue = [now - each.heard_at > each.missed_s + BEHIND_FLEET_S for each in answering]
        return bool(overdue) and all(overdue)

    def complete_until(self, now: float) -> float:
        """Return the time up to which every scrape that is still expected has arrived."""
        awaited = [each.complete_until(now) for each in self.targets.values() if each.is_awaited(now)]
        return min(awaited, default=now - LOOKBACK_S)
