"""The attention time of one request on one engine, over all layers."""

from dataclasses import dataclass

from twin.models.attention.base import KvDtype, Scan
from twin.models.model import Model


@dataclass(frozen=True, slots=True)
class ExpansionTime:
    """The times of a scan that first expands each cache entry, which makes every visit cheaper."""

    visit_s: float
    entry_s: float


@dataclass(frozen=True, slots=True)
class ScanTime:
    """A `Scan` over all of its layers, in seconds on one GPU."""

    stride: float
    limit: float
    chunk: float
    visit_s: float
    """The arithmetic for one query to visit one cache entry."""
    read_s: float
    """The time to read one cache entry from HBM."""
    expansion: ExpansionTime | None


def _time_scan(scan: Scan, s_per_flop: float, s_per_byte: float) -> ScanTime:
    expansion = None
    if scan.expansion:
        expansion = ExpansionTime(
            visit_s=scan.expansion.visit_flops * s_per_flop, entry_s=scan.expansion.entry_flops * s_per_flop
        )
    return ScanTime(
        stride=float(scan.stride),
        limit=float(scan.limit),
        chunk=float(scan.chunk),
        visit_s=scan.visit_flops * s_per_flop,
        read_s=scan.entry_bytes * s_per_byte,
        expansion=expansion,
    )


def _chunked_prefill_s(scan: ScanTime, cached: float, new: float) -> float:
    """Return the time of a scan in which each query sees only the earlier tokens of its own chunk."""
    # The chunks that are already whole are never read again.
    first = cached % scan.chunk
    whole_chunks, last = divmod(first + new, scan.chunk)
    visits = (whole_chunks * scan.chunk**2 + last**2 - first**2) / 2
    return visits * scan.visit_s + (first + new) * scan.read_s


class AttentionCost:
    def __init__(self, model: Model, dtype: KvDtype, tp: int, flops_per_s: float, bytes_per_s: float) -> None:
        """The rates are one GPU's. Heads always split `tp` ways, but the cache only into its shards."""
        self._scans: list[ScanTime] = []
        for group in model.attention:
            s_per_flop = group.layers / tp / flops_per_s
            for scan in group.scans(dtype):
                shards = group.shards(tp) if scan.sharded else 1
                self._scans.append(
                    _time_scan(scan, s_per_flop, s_per_byte=group.layers / shards / bytes_per_s)
                )

    def prefill_s(self, cached: float, new: float) -> float:
        """Return the time for `new` tokens to attend to `cached` ones, and causally to each other."""
        total_s = 0.0
        for scan in self._scans:
            if scan.chunk:
                total_s += _chunked_prefill_s(scan, cached, new)
                continue
            limit = scan.limit
            # These are the entries that the first new token and the last would visit with no limit.
            first = cached / scan.stride
            if first >= limit:
                total_s += limit * (new * scan.visit_s + scan.read_s)
                continue
            last = first + new / scan.stride
            if last > limit:
                # Every query visits `limit` entries, less a triangle for those that come before the limit.
                visits = new * limit - (limit - first) ** 2 * scan.stride / 2
                last = limit
            else:
                visits = new * (first + last) / 2
            compute_s = visits * scan.visit_s
            if scan.expansion:
                compute_s = min(compute_s, visits * scan.expansion.visit_s + last * scan.expansion.entry_s)
            total_s += compute_s + last * scan.read_s
        return total_s

    def decode_s(self, context: float, queries: int) -> float:
        """Return the time of one step, which reads the cache once however many draft tokens it checks."""
        total_s = 0.0
        for scan in self._scans:
            # This runs for every simulated request, and comparisons are quicker than `min` and `max`.
            entries = context / scan.stride
            if entries > scan.limit:
                entries = entries % scan.chunk if scan.chunk else scan.limit
            compute_s = queries * scan.visit_s
            total_s += entries * (compute_s if compute_s > scan.read_s else scan.read_s)
        return total_s
