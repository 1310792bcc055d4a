"""Samples are stored here, each only once, however often and in whatever order it is sent."""

import time
from math import ceil
from typing import NamedTuple, Self

from django.db import transaction

from controlplane.telemetry import bulk
from controlplane.telemetry.models import Boot, Source, StoredSample
from controlplane.telemetry.sequences import Gap, StoredNumbers
from twin.specs.sample import PlacedLoad, Sample

MAX_AHEAD_S = 0.5
"""A sample is never placed further into the future than this, whatever its agent's clock says."""


class Incoming(NamedTuple):
    """An incoming sample is packed, and waits to be stored."""

    source_id: int
    boot_id: str
    first_number: int
    """The sample stands for the sequence numbers from this one to its own."""
    sequence: int
    taken_at: float
    clock_offset_s: float
    """The agent's clock has this offset now. It is used if the sample's boot has no known offset."""
    final: bool
    placed: list[PlacedLoad] | None
    packed: bytes

    @classmethod
    def of(cls, source_id: int, sample: Sample, clock_offset_s: float, packed: bytes | None = None) -> Self:
        # A source that numbers its samples by the second may send the same seconds again, in other steps.
        numbers = ceil(sample.interval_s) if sample.sequence == sample.taken_at else 1
        return cls(
            source_id=source_id,
            boot_id=sample.boot_id,
            first_number=max(1, sample.sequence - numbers + 1),
            sequence=sample.sequence,
            taken_at=sample.taken_at,
            clock_offset_s=clock_offset_s,
            final=sample.final,
            placed=sample.placed,
            packed=packed or sample.pack(),
        )


_BootKey = tuple[int, str]
"""A boot is known by its source's id and its own."""


class _BootRow(NamedTuple):
    id: int
    source_id: int
    boot_id: str
    cluster_id: int
    sequence: int
    gaps: list[Gap] | None
    clock_offset_s: float | None
    sampled_at: float | None
    ended: bool
    placed: object


class _LockedBoot:
    """This follows a boot's row through the samples of one transaction."""

    def __init__(self, row: _BootRow) -> None:
        self.row = row
        self.numbers = StoredNumbers(row.sequence, row.gaps or [])
        self.newest: Incoming | None = None
        self.sampled_at = row.sampled_at or 0.0

    def take(self, sample: Incoming, now: float) -> float | None:
        """Return when the sample was taken, by our clock, or None if it is stored already."""
        if not self.numbers.add(sample.first_number, sample.sequence):
            return None
        offset_s = sample.clock_offset_s if self.row.clock_offset_s is None else self.row.clock_offset_s
        at = min(sample.taken_at + offset_s, now + MAX_AHEAD_S)
        if sample.sequence == self.numbers.highest:
            self.newest = sample
            self.sampled_at = at
        return at

    def rare_changes(self) -> dict[str, object]:
        """Return the changed columns among those that a node's usual sample leaves alone."""
        changes: dict[str, object] = {}
        if self.numbers.gaps != (self.row.gaps or []):
            changes["gaps"] = self.numbers.gaps
        if self.newest and self.newest.final != self.row.ended:
            changes["ended"] = self.newest.final
        if self.newest and (self.newest.placed is not None or self.row.placed is not None):
            placed = self.newest.placed
            changes["placed"] = None if placed is None else [load.model_dump() for load in placed]
        return changes


@transaction.atomic
def store(samples: list[Incoming]) -> None:
    """Store the new samples of any number of sources. A source that has been deleted is passed over."""
    boots = _lock_boots({(sample.source_id, sample.boot_id) for sample in samples})
    now = time.time()
    rows = []
    changed: dict[int, _LockedBoot] = {}
    for sample in samples:
        boot = boots.get((sample.source_id, sample.boot_id))
        if boot and (at := boot.take(sample, now)) is not None:
            rows.append((sample.source_id, boot.row.cluster_id, at, now, sample.packed, False))
            changed[boot.row.id] = boot
    bulk.insert(StoredSample, ["source", "cluster_id", "at", "stored_at", "packed", "folded"], rows)
    progress = {row_id: (boot.numbers.highest, boot.sampled_at, now) for row_id, boot in changed.items()}
    bulk.update_numbers(Boot, ["sequence", "sampled_at", "heard_at"], progress)
    for row_id, boot in changed.items():
        if changes := boot.rare_changes():
            Boot.objects.filter(pk=row_id).update(**changes)


def _lock_boots(keys: set[_BootKey]) -> dict[_BootKey, _LockedBoot]:
    """Lock the boots of the sources that still exist. A spool may hold samples of a boot that has no row."""
    boots = _lock_known_boots(keys)
    if unknown := keys - boots.keys():
        sources = Source.objects.filter(pk__in={source_id for source_id, _ in unknown}).order_by("pk")
        existing = set(sources.select_for_update(no_key=True).values_list("pk", flat=True))
        new = [
            Boot(source_id=source_id, boot_id=boot_id, heard_at=time.time())
            for source_id, boot_id in sorted(unknown)
            if source_id in existing
        ]
        Boot.objects.bulk_create(new, ignore_conflicts=True)
        boots |= _lock_known_boots(unknown)
    return boots


def _lock_known_boots(keys: set[_BootKey]) -> dict[_BootKey, _LockedBoot]:
    """One order for all writers avoids deadlock."""
    source_ids = bulk.listed(source_id for source_id, _ in keys)
    boots = Boot.objects.filter(source__in=source_ids, boot_id__in={boot_id for _, boot_id in keys})
    columns = ["source__cluster" if name == "cluster_id" else name for name in _BootRow._fields]
    locked = boots.select_for_update(no_key=True, of=["self"]).order_by("pk").values_list(*columns)
    return {(row.source_id, row.boot_id): _LockedBoot(row) for row in map(_BootRow._make, locked)}
