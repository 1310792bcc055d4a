"""Sorts an engine's series by data-parallel rank, and evaluates a dialect's expressions on one rank's."""

from collections import defaultdict

from agents.collectors.dialects import FILTER, OF_THE_WHOLE_INSTANCE, TERM
from agents.collectors.histograms import histogram_from
from agents.collectors.series import COUNTER_SUFFIXES, Labels, Rows, Scrape, Series
from twin.specs.sample import Histogram

_RANK_LABELS = ("engine", "exported_engine", "dp_rank")
"""Prometheus puts `exported_` before a series' label if the target has a label of that name too."""
_COPY_LABELS = {"pid", "tp_rank", "pp_rank", "moe_ep_rank"}
"""Series that differ only in these labels are copies of one figure, and some copies may be stuck at zero."""


class RankSeries:
    """One rank's series are held by their names, without the engine's prefix."""

    def __init__(self) -> None:
        self._values = defaultdict[str, dict[Labels, float]](dict)

    def add(self, name: str, labels: Labels, value: float) -> None:
        """Add a series. Of two that have the same name and labels, the larger stands."""
        values = self._values[name]
        values[labels] = max(value, values.get(labels, 0))

    def rows(self, expression: str) -> Rows:
        """Return the series of the first alternative that has any. Each has its metric's name as `name`."""
        for alternative in expression.split("|"):
            rows = []
            for name, filters in TERM.findall(alternative):
                for labels, value in self._rows_of(name):
                    if all(labels.get(key) in wanted.split(",") for key, wanted in FILTER.findall(filters)):
                        rows.append((labels | {"name": name}, value))
            if rows:
                return rows
        return []

    def total(self, expression: str) -> float | None:
        rows = self.rows(expression)
        return sum(value for _, value in rows) if rows else None

    def histogram(self, expression: str, interval_s: float) -> Histogram | None:
        for name in expression.split("|"):
            if f"{name}_sum" in self._values:
                return histogram_from(
                    self._rows_of(f"{name}_bucket"), self._rows_of(f"{name}_sum"), interval_s
                )
        return None

    def _rows_of(self, name: str) -> Rows:
        rows = [(dict(labels), value) for labels, value in self._values.get(name, {}).items()]
        # With priority scheduling, an SGLang gauge's row with no priority is the total of its other rows.
        # In a counter or a histogram, that row counts only the requests that came with no priority.
        if name.endswith(COUNTER_SUFFIXES):
            return rows
        label = (
            "exported_priority" if any("exported_priority" in labels for labels, _ in rows) else "priority"
        )
        totals = [(labels, value) for labels, value in rows if not labels.get(label)]
        return totals or rows


def replicas_in(scrape: Scrape) -> list[str]:
    """Return the replicas whose series these are. One Ray node's exporter serves all of its own."""
    return sorted({_replica_of(name, labels) for name, values in scrape.values.items() for labels in values})


def of_replica(scrape: Scrape, replica: str) -> Scrape:
    """Return the series of one replica."""
    series = (
        Series(name, labels, value)
        for name, values in scrape.values.items()
        for labels, value in values.items()
        if _replica_of(name, labels) == replica
    )
    return Scrape(scrape.at, series)


def _replica_of(name: str, labels: Labels) -> str:
    """Return the Ray Serve replica that a series belongs to, or the empty string if it names none."""
    by_key = dict(labels)
    # Outside Serve, each vLLM is one Ray worker. An SGLang is several, which nothing ties together.
    worker = by_key.get("WorkerId", "") if name.startswith("vllm_") else ""
    return by_key.get("ReplicaId") or worker


def ranks_in(scrape: Scrape) -> list[int]:
    """Return the ranks that the series name, in order. An engine that names none has only rank 0."""
    named = {_rank_of(labels) for values in scrape.values.values() for labels in values}
    return sorted(rank for rank in named if rank is not None) or [0]


def split_by_rank(scrape: Scrape, prefix: str, ranks: list[int]) -> dict[int, RankSeries]:
    by_rank = {rank: RankSeries() for rank in ranks}
    for full_name, values in scrape.values.items():
        name = full_name.removeprefix(f"{prefix}_")
        for labels, value in values.items():
            own_labels = frozenset((key, text) for key, text in labels if key not in _COPY_LABELS)
            for rank in _owners(name, labels, ranks):
                by_rank[rank].add(name, own_labels, value)
    return by_rank


def _owners(name: str, labels: Labels, ranks: list[int]) -> list[int]:
    rank = _rank_of(labels)
    if rank is not None and name not in OF_THE_WHOLE_INSTANCE:
        return [rank]
    if name.endswith("_info"):
        return ranks  # Configuration holds for every rank.
    return ranks[:1]  # A count of the whole instance, such as SGLang's tokens, must be counted once.


def _rank_of(labels: Labels) -> int | None:
    for key, value in labels:
        if key in _RANK_LABELS and value.isdecimal():
            return int(value)
    return None
