"""Storing samples, each once."""

import time
from typing import NamedTuple, Self

from django.db import transaction

from controlplane.telemetry.models import Boot, Source, StoredSample
from twin.specs.sample import Sample


class Incoming(NamedTuple):
    source_id: int
    boot_id: str
    sequence: int
    taken_at: float
    clock_offset_s: float
    """Of its agent now. A sample spooled by an earlier boot is placed by that boot's, if it is known."""
    packed: bytes

    @classmethod
    def of(cls, source_id: int, sample: Sample, clock_offset_s: float) -> Self:
        return cls(source_id, sample.boot_id, sample.sequence, sample.taken_at, clock_offset_s, sample.pack())


@transaction.atomic
def store(samples: list[Incoming]) -> None:
    """Those of many sources at once. A source that has been deleted meanwhile is passed over."""
    now, wanted = time.time(), Source.objects.filter(pk__in={sample.source_id for sample in samples})
    sources = set(wanted.select_for_update(no_key=True).order_by("pk").values_list("pk", flat=True))
    known = Boot.objects.filter(source__in=sources, boot_id__in={sample.boot_id for sample in samples})
    boots = {row[:2]: row[2:] for row in known.values_list("source", "boot_id", "sequence", "clock_offset_s")}
    rows, advanced = [], {}
    for sample in samples:
        key = sample.source_id, sample.boot_id
        last, offset_s = boots.get(key, (0, None))
        if sample.source_id in sources and sample.sequence > last:
            boots[key], advanced[key] = (sample.sequence, offset_s), sample.sequence
            at = sample.taken_at + (sample.clock_offset_s if offset_s is None else offset_s)
            rows.append(StoredSample(source_id=sample.source_id, at=min(at, now + 0.5), packed=sample.packed))
    StoredSample.objects.bulk_create(rows)
    Boot.objects.bulk_create(
        [
            Boot(source_id=key[0], boot_id=key[1], sequence=last, heard_at=now)
            for key, last in advanced.items()
        ],
        update_conflicts=True,
        unique_fields=["source", "boot_id"],
        update_fields=["sequence", "heard_at"],
    )
