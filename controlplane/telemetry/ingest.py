"""Samples are stored here, each only once however often it is sent."""

import time
from typing import NamedTuple, Self

from django.db import transaction

from controlplane.telemetry.models import Boot, Source, StoredSample
from twin.specs.sample import PlacedLoad, Sample

MAX_AHEAD_S = 0.5
"""A sample is never placed further into the future than this, whatever its agent's clock says."""


class Incoming(NamedTuple):
    """An incoming sample is packed, and waits to be stored."""

    source_id: int
    boot_id: str
    sequence: int
    taken_at: float
    clock_offset_s: float
    """The agent's clock has this offset now. It is used if the sample's boot has no known offset."""
    final: bool
    placed: list[PlacedLoad] | None
    packed: bytes

    @classmethod
    def of(cls, source_id: int, sample: Sample, clock_offset_s: float) -> Self:
        return cls(
            source_id=source_id,
            boot_id=sample.boot_id,
            sequence=sample.sequence,
            taken_at=sample.taken_at,
            clock_offset_s=clock_offset_s,
            final=sample.final,
            placed=sample.placed,
            packed=sample.pack(),
        )


class _BootKey(NamedTuple):
    source_id: int
    boot_id: str


@transaction.atomic
def store(samples: list[Incoming]) -> None:
    """Store the new samples of any number of sources. A source that has been deleted is passed over."""
    now = time.time()
    source_ids = _lock_sources({sample.source_id for sample in samples})
    boots = Boot.objects.filter(source__in=source_ids, boot_id__in={sample.boot_id for sample in samples})
    stored_up_to: dict[_BootKey, int] = {}
    clock_offsets_s: dict[_BootKey, float] = {}
    for boot in boots.values_list("source_id", "boot_id", "sequence", "clock_offset_s", named=True):
        key = _BootKey(boot.source_id, boot.boot_id)
        stored_up_to[key] = boot.sequence
        if boot.clock_offset_s is not None:
            clock_offsets_s[key] = boot.clock_offset_s

    rows = []
    advanced_boots: dict[_BootKey, Boot] = {}
    for sample in samples:
        key = _BootKey(sample.source_id, sample.boot_id)
        if sample.source_id not in source_ids or sample.sequence <= stored_up_to.get(key, 0):
            continue
        stored_up_to[key] = sample.sequence
        at = min(sample.taken_at + clock_offsets_s.get(key, sample.clock_offset_s), now + MAX_AHEAD_S)
        rows.append(StoredSample(source_id=sample.source_id, at=at, packed=sample.packed))
        advanced_boots[key] = _boot_after(sample, at, now)
    StoredSample.objects.bulk_create(rows)
    Boot.objects.bulk_create(
        advanced_boots.values(),
        update_conflicts=True,
        unique_fields=["source", "boot_id"],
        update_fields=["sequence", "heard_at", "sampled_at", "ended", "placed"],
    )


def _lock_sources(source_ids: set[int]) -> set[int]:
    """Lock the sources that still exist, and return their ids. One order for all writers avoids deadlock."""
    sources = Source.objects.filter(pk__in=source_ids).select_for_update(no_key=True).order_by("pk")
    return set(sources.values_list("pk", flat=True))


def _boot_after(sample: Incoming, at: float, now: float) -> Boot:
    """Return the boot's row as its newest sample leaves it."""
    return Boot(
        source_id=sample.source_id,
        boot_id=sample.boot_id,
        sequence=sample.sequence,
        heard_at=now,
        sampled_at=at,
        ended=sample.final,
        placed=None if sample.placed is None else [load.model_dump() for load in sample.placed],
    )
