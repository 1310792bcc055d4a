"""The diagnosis remembers what came before a limit, because the same limit follows from many events.

Prefill is the limit after a flush, after a burst, and while a backlog drains. In none of these cases would
an operator want to be told to add prefill instances.
"""

from math import inf, sqrt

from twin.schema import Message
from twin.telemetry.diagnosis.evidence import Cause, Diagnosis, Evidence
from twin.telemetry.diagnosis.faults import has_collapsed
from twin.telemetry.recent_load import RecentLoad, Surge

STEADY_S = 10
"""A cause is the cluster's usual one once it has held for a whole window of the diagnosis."""
SUDDEN_S = 15
"""A flush takes effect at once, and fills the window of the diagnosis within this time."""
SAME_SURGE_S = 10
"""Arrivals that surge again within this time are part of the same jump."""
RETRIES_WITHIN_S = 6
"""Requests that a fault cut off arrive again within this time of its start or its end."""
MIN_JUMP_S = 20
"""The queues of a step to a higher rate may take this long to show as a limit."""
MAX_JUMP_S = 300
"""After this long the higher load is the usual one, and the limit that it meets is named by itself."""
HIGHER_LOAD_FACTOR = 1.1
"""A jump that was absorbed is over once requests are served at under this many times the earlier rate."""
STALLED_AFTER_S = 30
"""A cluster is no longer recovering once its backlog has not shrunk for this long."""
PROGRESS_SHARE = 0.95
"""A backlog has shrunk once it is under this share of its smallest size so far."""


class LoadJump(Message):
    surge: Surge
    """This is the steepest part of the jump, but with the start and the earlier load of the whole."""
    surged_at: float
    most_in_progress: float
    is_absorbed: bool = False
    """The cluster has served the higher load with no limit, so the jump explains no later limit."""


class Aftermath(Message):
    """A fault was seen from `fault_since` to `fault_at`, and the backlog that it left has not yet drained."""

    cause: Cause
    subjects: list[str]
    fault_since: float
    fault_at: float
    smallest_backlog: float | None = None
    """The backlog is followed from the fault's end."""
    shrank_at: float

    def has_caused(self, surge: Surge) -> bool:
        """Say whether the surge is that of requests which are sent again as the fault comes or goes."""
        moments = [self.fault_since, self.fault_at] if self.has_fault_ended else [self.fault_since]
        return any(abs(surge.since - moment) <= RETRIES_WITHIN_S for moment in moments)

    @property
    def has_fault_ended(self) -> bool:
        return self.smallest_backlog is not None


class DiagnosisMemory(Message):
    limit: Cause | None = None
    limit_since: float = 0
    usual_limit: Cause | None = None
    """This cause last held steadily with no fault and no jump in load."""
    unlimited_at: float = 0
    """Nothing limited the cluster at this time, and something has ever since."""
    collapsed_since: float | None = None
    """The requests that miss the cache began to arrive at this time. They are counted once computed."""
    collapsed_from: float | None = None
    """The hit rate fell from this value within seconds. It is None if it has sunk slowly."""
    standing_since: dict[Cause, float] = {}
    """Each kind of standing fault has been seen without a break since this time."""
    jump: LoadJump | None = None
    aftermath: Aftermath | None = None

    @property
    def pressing_jump(self) -> LoadJump | None:
        """This is the jump in load that the cluster has yet to absorb, if there is one."""
        return None if self.jump is None or self.jump.is_absorbed else self.jump

    def note_limit(self, limit: Diagnosis, standing: list[Diagnosis], evidence: Evidence) -> None:
        """Take in what the rules find now. Call this, and then `note_fault`, about once a second."""
        now = evidence.now
        self.standing_since = {each.cause: self.standing_since.get(each.cause, now) for each in standing}
        if limit.cause != self.limit:
            self.limit = limit.cause
            self.limit_since = now
        if limit.cause == "none":
            self.unlimited_at = now
        if limit.cause not in ("hit_rate", "prefix_cache"):
            self.collapsed_since = None
            self.collapsed_from = None
        elif self.collapsed_since is None:
            ttft = evidence.figures.best_known_ttft_s
            self.collapsed_since = (limit.since or now) - (ttft.mean if ttft else 0)
            self.collapsed_from = _hit_rate_before_a_sudden_fall(evidence)
        self._follow_load(evidence)

    def note_fault(self, fault: Diagnosis | None, evidence: Evidence) -> None:
        """Take in the fault to which the limit is put down, if there is one."""
        now = evidence.now
        if fault:
            self.aftermath = Aftermath(
                cause=fault.cause,
                subjects=fault.subjects,
                fault_since=self._start_of(fault, now),
                fault_at=now,
                shrank_at=now,
            )
        elif self.aftermath:
            self._follow_backlog(self.aftermath, evidence)
        if self._is_steady(now) and not (self.aftermath or self.pressing_jump):
            self.usual_limit = self.limit

    def _start_of(self, fault: Diagnosis, now: float) -> float:
        old = self.aftermath
        if old and (old.cause, old.subjects) == (fault.cause, fault.subjects) and not old.has_fault_ended:
            return old.fault_since
        return fault.since or now

    def _is_steady(self, now: float) -> bool:
        return now - self.limit_since >= STEADY_S

    def _follow_load(self, evidence: Evidence) -> None:
        now = evidence.now
        in_progress = evidence.recent_load.in_progress
        surge = evidence.recent_load.surge()
        if surge and self._has_a_fault_caused(surge):
            surge = None
        jump = self.jump
        if surge and (jump is None or jump.is_absorbed or now - jump.surged_at > SAME_SURGE_S):
            self.jump = LoadJump(surge=surge, surged_at=now, most_in_progress=in_progress)
            return
        if jump is None:
            return
        jump.most_in_progress = max(jump.most_in_progress, in_progress)
        if surge:
            jump.surged_at = now
            if surge.arrivals_per_s > jump.surge.arrivals_per_s:
                jump.surge.arrivals_per_s = surge.arrivals_per_s
                jump.surge.window_s = surge.window_s
        if self._has_passed(jump, evidence.recent_load, now):
            self.jump = None
        elif now - jump.surge.since >= MIN_JUMP_S and self.limit == "none" and self._is_steady(now):
            jump.is_absorbed = True

    def _has_a_fault_caused(self, surge: Surge) -> bool:
        if self.aftermath and self.aftermath.has_caused(surge):
            return True
        # A jump is seen before its misses are. After a flush it is the other way round, as requests pile up.
        if self.pressing_jump or self.collapsed_since is None:
            return False
        return 0 < surge.since - self.collapsed_since <= MIN_JUMP_S

    def _has_passed(self, jump: LoadJump, load: RecentLoad, now: float) -> bool:
        surge = jump.surge
        if now - surge.since > MAX_JUMP_S:
            return True
        if jump.is_absorbed:
            return load.served_per_s < HIGHER_LOAD_FACTOR * surge.earlier_arrivals_per_s
        is_as_before = load.in_progress <= surge.earlier_in_progress + sqrt(surge.earlier_in_progress)
        has_its_old_limit = self.limit == self.usual_limit != "none"
        return now - surge.since >= MIN_JUMP_S and is_as_before and has_its_old_limit

    def _follow_backlog(self, aftermath: Aftermath, evidence: Evidence) -> None:
        now = evidence.now
        backlog = evidence.figures.backlog
        smallest = inf if aftermath.smallest_backlog is None else aftermath.smallest_backlog
        if backlog < PROGRESS_SHARE * smallest:
            aftermath.smallest_backlog = backlog
            aftermath.shrank_at = now
        has_drained = self.limit == "none" and self._is_steady(now) and now - aftermath.fault_at >= STEADY_S
        if has_drained or now - aftermath.shrank_at > STALLED_AFTER_S:
            self.aftermath = None


def _hit_rate_before_a_sudden_fall(evidence: Evidence) -> float | None:
    before = evidence.recent_load.hit_rate_before(SUDDEN_S)
    current = evidence.figures.hit_rate
    if before is None or current is None or not has_collapsed(current, before):
        return None
    return before
