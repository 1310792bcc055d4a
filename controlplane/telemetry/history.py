"""History is kept as rollups of three widths.

Aggregates add, so a late sample lands in its own time, and a percentile over a week is a true one.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import ceil, floor
from threading import Lock
from typing import NamedTuple

import orjson
from cachetools import FIFOCache
from django.db.models import QuerySet
from xxhash import xxh3_64_intdigest

from controlplane.clusters.models import Cluster
from controlplane.telemetry.bulk import listed
from controlplane.telemetry.declared import declaration
from controlplane.telemetry.models import Boot, Rollup, Source, StoredSample
from controlplane.telemetry.schemas import History, HistoryPoint, Period
from twin.telemetry.aggregates import ClusterAggregate
from twin.telemetry.figures import figures_of
from twin.telemetry.stored_aggregates import FlatAggregate, decode_aggregate, encode_aggregate

HOUR_S = 3600
DAY_S = 24 * HOUR_S
RETENTION_S_BY_WIDTH = {1: HOUR_S, 60: 3 * DAY_S, 900: 400 * DAY_S}
SAMPLE_RETENTION_S = 120
BOOT_RETENTION_S = 30 * DAY_S
MAX_POINTS = 1500
MIN_GAP_S = 3
"""Fewer seconds than this may lack data only because an agent's samples were unevenly spaced."""
_STRETCH_OF_DATA = re.compile(f"1(?:0{{0,{MIN_GAP_S - 1}}}1)*")
"""This matches seconds with no gap among them, in text that has a 1 for each second with data."""


class HistoryTotal(NamedTuple):
    aggregate: ClusterAggregate
    seconds: int
    """This many seconds of the range have data."""


class _CachedPoint(NamedTuple):
    point: HistoryPoint
    json: bytes


_points_by_digest: FIFOCache[int, _CachedPoint] = FIFOCache(maxsize=MAX_POINTS // 2)
"""A client that polls asks for nearly the same points again."""
_points_lock = Lock()


class _Addition(NamedTuple):
    """An aggregate is to be added to a rollup once for each of some of the rollup's seconds."""

    aggregate: ClusterAggregate
    seconds_mask: int
    """Bit `n` stands for the rollup's second `n`."""


def add(cluster: Cluster, aggregates: Mapping[range, ClusterAggregate], now: float) -> None:
    """Add each aggregate to the rollups of every width, once for each second of its range."""
    additions = {
        (width_s, start): of_rollup
        for width_s, retention_s in RETENTION_S_BY_WIDTH.items()
        for start, of_rollup in _additions_by_start(aggregates, width_s, now - retention_s).items()
    }
    if not additions:
        return
    starts = {start for _, start in additions}
    rows = cluster.rollups.filter(width_s__in=RETENTION_S_BY_WIDTH, start__in=starts)
    stored = {(row.width_s, row.start): row for row in rows}
    rollups = []
    for (width_s, start), of_rollup in additions.items():
        rollup = Rollup(cluster=cluster, width_s=width_s, start=start)
        _fill(rollup, stored.get((width_s, start)), of_rollup)
        rollups.append(rollup)
    Rollup.objects.bulk_create(
        rollups,
        update_conflicts=True,
        unique_fields=["cluster", "width_s", "start"],
        update_fields=["covered", "aggregate", "digest"],
    )


def _additions_by_start(
    aggregates: Mapping[range, ClusterAggregate], width_s: int, ending_after: float
) -> dict[int, list[_Addition]]:
    additions = defaultdict[int, list[_Addition]](list)
    for seconds, aggregate in aggregates.items():
        first_start = seconds.start // width_s * width_s
        for start in range(first_start, seconds.stop, width_s):
            overlap = range(max(seconds.start, start), min(seconds.stop, start + width_s))
            if overlap and start + width_s > ending_after:
                seconds_mask = sum(1 << (second - start) for second in overlap)
                additions[start].append(_Addition(aggregate, seconds_mask))
    return additions


def _fill(rollup: Rollup, stored: Rollup | None, additions: list[_Addition]) -> None:
    """Make `rollup` the sum of the stored one, if there is one, and the additions."""
    covered = int(stored.covered, 16) if stored else 0
    aggregate = decode_aggregate(stored.aggregate) if stored else ClusterAggregate()
    for addition in additions:
        covered |= addition.seconds_mask
        aggregate.merge(addition.aggregate, weight=addition.seconds_mask.bit_count())
    rollup.covered = f"{covered:x}"
    rollup.aggregate = encode_aggregate(aggregate)
    contents = orjson.dumps([rollup.start, rollup.covered, rollup.aggregate])
    rollup.digest = xxh3_64_intdigest(contents) >> 1  # The column is signed.


def read(cluster: Cluster, since: float, until: float, now: float) -> History:
    width_s = _finest_width_s(since, until, now)
    declared = declaration(cluster)
    points = [each.point.judged_by(declared) for each in _points(cluster, width_s, since, until)]
    return History(step_s=width_s, points=points)


def read_json(cluster: Cluster, since: float, until: float, now: float) -> bytes:
    """Return the JSON of what `read` returns."""
    width_s = _finest_width_s(since, until, now)
    declared = declaration(cluster)
    points = []
    for point, json in _points(cluster, width_s, since, until):
        judged = point.judged_by(declared)
        points.append(orjson.Fragment(json if judged is point else judged.model_dump_json()))
    return orjson.dumps({"step_s": width_s, "points": points})


def _points(cluster: Cluster, width_s: int, since: float, until: float) -> list[_CachedPoint]:
    rollups = _rollups_between(cluster, width_s, since, until).order_by("start")
    digests = dict(rollups.values_list("pk", "digest")[:MAX_POINTS])
    with _points_lock:
        points = {pk: _points_by_digest.get(digest) for pk, digest in digests.items() if digest}
    unknown = Rollup.objects.filter(pk__in=listed(pk for pk in digests if not points.get(pk)))
    for pk, digest, start, covered, stored in unknown.values_list(
        "pk", "digest", "start", "covered", "aggregate"
    ):
        point = _point(start, covered, stored)
        points[pk] = point
        if digest:
            with _points_lock:
                _points_by_digest[digest] = point
    return [each for pk in digests if (each := points.get(pk))]


def _point(start: int, covered: str, stored: FlatAggregate) -> _CachedPoint:
    figures = figures_of(decode_aggregate(stored), _seconds_in(covered))
    point = HistoryPoint(at=start, reported=_periods_in(covered, start), **dict(figures))
    return _CachedPoint(point, point.model_dump_json().encode())


def _periods_in(covered: str, start: int) -> list[Period]:
    earliest_first = f"{int(covered, 16):b}"[::-1]
    stretches = _STRETCH_OF_DATA.finditer(earliest_first)
    return [Period(since=start + each.start(), until=start + each.end()) for each in stretches]


def total(cluster: Cluster, since: float, until: float, now: float) -> HistoryTotal:
    """Return the sum of the rollups that overlap the range."""
    rollups = _rollups_between(cluster, _finest_width_s(since, until, now), since, until)
    aggregate = ClusterAggregate()
    seconds = 0
    for covered, stored in rollups.values_list("covered", "aggregate"):
        aggregate.merge(decode_aggregate(stored))
        seconds += _seconds_in(covered)
    return HistoryTotal(aggregate, seconds)


def whole_rollups(
    cluster: Cluster, width_s: int, since: float, until: float
) -> Iterator[tuple[int, HistoryTotal]]:
    """Yield the start and the sums of each rollup of that width that lies within the range, oldest first."""
    rollups = cluster.rollups.filter(width_s=width_s, start__range=(ceil(since), floor(until) - width_s))
    for start, covered, stored in (
        rollups.order_by("start").values_list("start", "covered", "aggregate").iterator()
    ):
        yield start, HistoryTotal(decode_aggregate(stored), _seconds_in(covered))


def _seconds_in(covered: str) -> int:
    return int(covered, 16).bit_count()


def _rollups_between(cluster: Cluster, width_s: int, since: float, until: float) -> QuerySet[Rollup]:
    return cluster.rollups.filter(width_s=width_s, start__gt=since - width_s, start__lt=until)


def _finest_width_s(since: float, until: float, now: float) -> int:
    """Return the finest width that is kept that far back and gives few enough points."""
    for width_s, retention_s in RETENTION_S_BY_WIDTH.items():
        if now - since <= retention_s and until - since <= width_s * MAX_POINTS:
            return width_s
    return max(RETENTION_S_BY_WIDTH)


def expire(now: float) -> None:
    StoredSample.objects.filter(folded=True, at__lt=now - SAMPLE_RETENTION_S).delete()
    Boot.objects.filter(heard_at__lt=now - BOOT_RETENTION_S).delete()
    # Pods and autoscaled nodes keep getting new names, which would otherwise use up a cluster's sources.
    Source.objects.filter(kind__in=["node", "gateway"], boot=None).delete()
    for width_s, retention_s in RETENTION_S_BY_WIDTH.items():
        Rollup.objects.filter(width_s=width_s, start__lt=now - retention_s - width_s).delete()
