"""Storing samples, each once."""

import time
from typing import NamedTuple

from django.db import transaction

from controlplane.telemetry.models import Boot, Source, StoredSample


class Incoming(NamedTuple):
    source_id: int
    boot_id: str
    sequence: int
    at: float
    json: str


@transaction.atomic
def store(samples: list[Incoming]) -> None:
    """Those of many sources at once. A source that has been deleted meanwhile is passed over."""
    now, wanted = time.time(), Source.objects.filter(pk__in={sample.source_id for sample in samples})
    sources = set(wanted.select_for_update(no_key=True).order_by("pk").values_list("pk", flat=True))
    known = Boot.objects.filter(source__in=sources, boot_id__in={sample.boot_id for sample in samples})
    stored = {
        (source, boot): last for source, boot, last in known.values_list("source", "boot_id", "sequence")
    }
    rows, advanced = [], set()
    for sample in samples:
        key = sample.source_id, sample.boot_id
        if sample.source_id in sources and sample.sequence > stored.get(key, 0):
            stored[key] = sample.sequence
            advanced.add(key)
            rows.append(StoredSample(source_id=sample.source_id, at=sample.at, json=sample.json))
    StoredSample.objects.bulk_create(rows)
    Boot.objects.bulk_create(
        [Boot(source_id=key[0], boot_id=key[1], sequence=stored[key], heard_at=now) for key in advanced],
        update_conflicts=True,
        unique_fields=["source", "boot_id"],
        update_fields=["sequence", "heard_at"],
    )
