"""Judges a soak's record. A check that has too little to judge fails, so that an idle soak cannot pass."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from math import isclose
from typing import NamedTuple

from benchmarks.soaking.record import Footprint, Record, RequestOutcome, WriteOutcome
from benchmarks.soaking.schedule import TARGETS, Kind

SUM_TOLERANCE = 1e-9
"""Sums differ by this share at most if they have the same terms in another order."""
MAX_MEMORY_GROWTH = 0.05
MAX_MORE_OPEN_FILES = 10
"""Connections come and go by about this many, as agents move between the web processes."""
BAD_INPUT_STATUS = 2
NEED_POSTGRES_TO_START = [*TARGETS[Kind.WEB], *TARGETS[Kind.WORKER], *TARGETS[Kind.CLOCK]]
POSTGRES_START_S = 30
"""PostgreSQL may refuse connections for this long after its restart, while it replays its log."""


class Violation(NamedTuple):
    what: str
    at: float | None = None


class Verdict(NamedTuple):
    name: str
    figure: str
    goal: str
    violations: list[Violation]


def check_samples(record: Record) -> Verdict:
    violations = _history_differences(record)
    sequences = defaultdict[tuple[str, str], set[int]](set)
    for key, sample in record.samples.items():
        sequences[key.source, key.boot_id].add(key.sequence)
        if not sample.is_acknowledged:
            violations.append(Violation(f"{key} was sent, and never acknowledged", sample.taken_at))
    for key, sample in record.samples.items():
        if key.sequence > 1 and key.sequence - 1 not in sequences[key.source, key.boot_id]:
            violations.append(Violation(f"the spool lost the sample before {key}", sample.taken_at))
    if not record.samples:
        violations.append(Violation("no sample was sent"))
    resent = sum(1 for sample in record.samples.values() if sample.sends > 1)
    figure = f"{len(record.samples):,}, of which {resent:,} were sent again"
    return Verdict("Samples", figure, "each in history once", violations)


def _history_differences(record: Record) -> list[Violation]:
    acknowledged = defaultdict[str, float](float)
    for sample in record.samples.values():
        if sample.is_acknowledged:
            for name, amount in sample.amounts.items():
                acknowledged[name] += amount
    differences = []
    for name in sorted({*acknowledged, *record.history}):
        kept = record.history.get(name, 0)
        if not isclose(kept, acknowledged[name], rel_tol=SUM_TOLERANCE):
            differences.append(
                Violation(f"{name} adds up to {kept:,} in history, and to {acknowledged[name]:,} in samples")
            )
    return differences


def check_writes(record: Record) -> Verdict:
    outcomes = Counter(write.outcome for write in record.writes)
    violations = [*_writes_against_revisions(record), *_revisions_against_audit(record)]
    if not outcomes[WriteOutcome.ACKNOWLEDGED]:
        violations.append(Violation("no write was acknowledged"))
    return Verdict(
        "Policy writes", _counts(outcomes), "each in the revisions and the audit log once", violations
    )


def _writes_against_revisions(record: Record) -> Iterator[Violation]:
    revisions_by_value = defaultdict[float | None, list[int]](list)
    for stored in record.revisions:
        revisions_by_value[stored.beta_s].append(stored.revision)
    for write in record.writes:
        revisions = revisions_by_value[write.beta_s]
        is_right = {
            WriteOutcome.ACKNOWLEDGED: revisions == [write.revision],
            WriteOutcome.REFUSED: not revisions,
            WriteOutcome.UNKNOWN: len(revisions) <= 1,
            WriteOutcome.ERROR: False,
        }
        if not is_right[write.outcome]:
            yield Violation(f"{write} is in the revisions {revisions}", write.at)
        elif write.if_match and revisions and revisions != [write.if_match + 1]:
            yield Violation(f"{write} undid a revision that it had not seen", write.at)


def _revisions_against_audit(record: Record) -> Iterator[Violation]:
    """The first revision comes with the cluster, so it has no entry of its own."""
    numbers = sorted(stored.revision for stored in record.revisions)
    if numbers != list(range(1, len(numbers) + 1)):
        yield Violation("the revisions' numbers have a gap or a repeat")
    changes = Counter(stored for stored in record.revisions if stored.revision > 1)
    audited = Counter(record.audited)
    for stored in changes - audited:
        yield Violation(f"the audit log lacks {stored}")
    for stored in audited - changes:
        yield Violation(f"the audit log has one entry too many for {stored}")


def check_plans(record: Record) -> Verdict:
    violations = []
    figures = []
    for observer, sightings in record.plans.items():
        for earlier, later in pairwise(sightings):
            if later.number < earlier.number:
                violations.append(
                    Violation(f"{observer} had plan {later.number} after plan {earlier.number}", later.at)
                )
        plans = len({sighting.number for sighting in sightings})
        figures.append(f"{plans:,} at {observer}")
        if plans <= 1:
            violations.append(Violation(f"{observer} never had a new plan"))
    return Verdict("Plans", ", ".join(figures), "none goes back", violations)


def check_requests(record: Record) -> Verdict:
    """A pair of engines always lives, so only a stream that has begun may fail, and only with its engine."""
    decode_outages = [outage for outage in record.outages if outage.fault.kind is Kind.DECODE]
    violations = []
    for request in record.requests:
        is_excused = request.outcome is RequestOutcome.CUT and any(
            outage.began_at < request.ended_at and request.began_at < outage.ended_at
            for outage in decode_outages
        )
        if request.outcome is not RequestOutcome.SERVED and not is_excused:
            violations.append(Violation(f"a request {request.outcome}: {request.detail}", request.ended_at))
    outcomes = Counter(request.outcome for request in record.requests)
    if not outcomes[RequestOutcome.SERVED]:
        violations.append(Violation("no request was served"))
    return Verdict("Requests", _counts(outcomes), "none fails before it streams", violations)


def check_memory(name: str, footprints: list[Footprint]) -> Verdict:
    """Compare the run's last tenth with its third, each by its lowest reading. Two are for warming up."""
    size = len(footprints) // 10
    early = _floor_of(footprints[2 * size : 3 * size])
    late = _floor_of(footprints[-size:])
    growth = late.resident_bytes / early.resident_bytes - 1
    figure = (
        f"{early.resident_bytes / 1e6:.1f} to {late.resident_bytes / 1e6:.1f} MB ({growth:+.1%}); "
        f"{early.open_files} to {late.open_files} open files"
    )
    has_grown = growth > MAX_MEMORY_GROWTH or late.open_files > early.open_files + MAX_MORE_OPEN_FILES
    violations = [Violation(f"{name} grew from {figure}")] if has_grown else []
    goal = f"{MAX_MEMORY_GROWTH:+.0%}; +{MAX_MORE_OPEN_FILES} files"
    return Verdict(f"Memory of {name}", figure, goal, violations)


def check_exits(record: Record) -> Verdict:
    """`twinpath serve` refuses to start while PostgreSQL is away. No process may end for another reason."""
    postgres_outages = [outage for outage in record.outages if outage.fault.kind is Kind.POSTGRES]
    violations = []
    for end in record.exits:
        started_without_postgres = any(
            outage.began_at < end.at and end.started_at < outage.ended_at + POSTGRES_START_S
            for outage in postgres_outages
        )
        is_refusal = end.name in NEED_POSTGRES_TO_START and end.status == BAD_INPUT_STATUS
        if not (is_refusal and started_without_postgres):
            violations.append(Violation(f"{end.name} ended by itself, with the status {end.status}", end.at))
    refusals = len(record.exits) - len(violations)
    figure = f"{len(violations)}, and {refusals} starts refused with PostgreSQL away"
    return Verdict("Crashes", figure, "none", violations)


def check_recovery(record: Record) -> Verdict:
    violations = [Violation(f"it never became true that {words}") for words in record.unrecovered]
    return Verdict("Recovery after the last fault", f"{record.recovery_s:.0f} s", "by itself", violations)


def _floor_of(footprints: list[Footprint]) -> Footprint:
    """Waiting requests hold memory and sockets for a while, but a leak raises the floor."""
    return Footprint(
        resident_bytes=min(each.resident_bytes for each in footprints),
        open_files=min(each.open_files for each in footprints),
    )


def _counts(outcomes: Counter[WriteOutcome] | Counter[RequestOutcome]) -> str:
    return ", ".join(f"{number:,} {outcome}" for outcome, number in outcomes.most_common())
