"""Prometheus series, as an exporter serves them or a Prometheus has stored them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

Labels = frozenset[tuple[str, str]]
BLANK = 1e18
"""DCGM marks a missing value with one near 2^63."""
_COUNTING = ("_total", "_bucket", "_sum", "_count")
STARTED = "process_start_time_seconds"


class Series(NamedTuple):
    name: str
    labels: Labels
    value: float


class Scrape:
    """One target at one moment. A colon in a name reads as an underscore, since gateways rewrite it."""

    def __init__(self, at: float, series: Iterable[Series]) -> None:
        self.at = at
        self.values = defaultdict[str, dict[Labels, float]](dict)
        for name, labels, value in series:
            if 0 <= value < BLANK:
                self.values[name.replace(":", "_")][labels] = value

    def rows(self, *names: str) -> list[tuple[dict[str, str], float]]:
        """Of the first name that is present."""
        found = next((self.values[name] for name in names if name in self.values), {})
        return [(dict(labels), value) for labels, value in found.items()]

    def rates_since(self, before: "Scrape") -> "Scrape | None":
        """Each counter's rise a second, or None after a restart. A series that is new has no rate yet."""
        rises = [
            Series(name, labels, (value - before.values[name][labels]) / (self.at - before.at))
            for name, values in self.values.items()
            if name.endswith(_COUNTING) and name in before.values
            for labels, value in values.items()
            if labels in before.values[name]
        ]
        starts = [min(each.values.get(STARTED, {}).values(), default=0) for each in (before, self)]
        restarted = any(rise.value < 0 for rise in rises) or (all(starts) and starts[1] > starts[0] + 2)
        return None if restarted else Scrape(self.at, rises)


def parse(text: str, names: Collection[str]) -> list[Series]:
    """The series of those names in Prometheus's text format. A line that does not parse is passed over."""
    found = []
    for line in text.splitlines():
        end = line.rfind("}") + 1 or line.find(" ")
        if line[:end].partition("{")[0].replace(":", "_") in names:
            try:
                name, labels = _identity(line[:end])
                found.append(Series(name, labels, float(line[end:].split()[0])))
            except (ValueError, IndexError):
                continue
    return found


@lru_cache(maxsize=16384)
def _identity(series: str) -> tuple[str, Labels]:
    """Remembered, because parsing labels costs far more than all else that an agent does."""
    sample = list(text_string_to_metric_families(f"{series} 0"))[0].samples[0]  # noqa: RUF015
    return sample.name, frozenset(sample.labels.items())
