"""Attention time of one request on one engine, over all layers."""

from twin.models.attention import KvDtype
from twin.models.model import Model


class AttentionCost:
    def __init__(self, model: Model, dtype: KvDtype, tp: int, flops_per_s: float, bytes_per_s: float) -> None:
        """The rates are one GPU's. Heads always split `tp` ways; the cache only as far as it has shards."""
        self._scans = []
        for attention in model.attention:
            flop_s = attention.layers / tp / flops_per_s
            byte_s = attention.layers / attention.shards(tp) / bytes_per_s
            for scan in attention.scans(dtype):
                expanded_s = scan.expanded and (scan.expanded[0] * flop_s, scan.expanded[1] * flop_s)
                visit_s, read_s = scan.flops * flop_s, scan.entry_bytes * byte_s
                self._scans.append((float(scan.stride), float(scan.limit), visit_s, read_s, expanded_s))

    def prefill_s(self, cached: float, new: float) -> float:
        total = 0.0
        for stride, limit, visit_s, read_s, expanded_s in self._scans:
            first = cached / stride
            if first >= limit:
                total += limit * (new * visit_s + read_s)
                continue
            last = first + new / stride
            if last > limit:  # the later queries have stopped growing
                visits = new * limit - (limit - first) ** 2 * stride / 2
                last = limit
            else:
                visits = new * (first + last) / 2
            seconds = visits * visit_s
            if expanded_s:
                seconds = min(seconds, visits * expanded_s[0] + last * expanded_s[1])
            total += seconds + last * read_s
        return total

    def decode_s(self, context: float, queries: int = 1) -> float:
        """One step, which reads the cache once however many draft tokens it checks."""
        total = 0.0
        for stride, limit, visit_s, read_s, _ in self._scans:
            entries, compute_s = context / stride, queries * visit_s
            total += (entries if entries < limit else limit) * (compute_s if compute_s > read_s else read_s)
        return total
