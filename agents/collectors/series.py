"""Prometheus series, as an exporter serves them or a Prometheus has stored them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

Labels = frozenset[tuple[str, str]]
Rows = list[tuple[dict[str, str], float]]
"""Each row has the labels and the value of one series of a metric."""
PROCESS_START = "process_start_time_seconds"
START_JITTER_S = 2
"""A process's start time may move by this much between scrapes without a restart."""
BLANK = 1e18
"""A value of at least this is dropped, because DCGM marks a missing value with one near 2^63."""
COUNTER_SUFFIXES = ("_total", "_bucket", "_sum", "_count")
_ENGINES_UNDER_RAY = ("ray_vllm_", "ray_sglang_")


class Series(NamedTuple):
    name: str
    labels: Labels
    value: float


def plain_name(name: str) -> str:
    """Return a series' name with underscores for colons, as gateways rewrite it, and without Ray's prefix."""
    name = name.replace(":", "_")
    return name.removeprefix("ray_") if name.startswith(_ENGINES_UNDER_RAY) else name


class Scrape:
    """A scrape is one target's series at one moment, by their plain names."""

    def __init__(self, at: float, series: Iterable[Series]) -> None:
        self.at = at
        self.values = defaultdict[str, dict[Labels, float]](dict)
        for name, labels, value in series:
            if 0 <= value < BLANK:
                self.values[plain_name(name)][labels] = value

    def rows(self, name: str) -> Rows:
        return [(dict(labels), value) for labels, value in self.values.get(name, {}).items()]

    def with_prefix(self, prefix: str) -> "Scrape":
        """Return the series whose names begin with this word, such as `vllm`."""
        part = Scrape(self.at, ())
        part.values.update(
            {name: each for name, each in self.values.items() if name.startswith(f"{prefix}_")}
        )
        return part

    def rates_since(self, before: "Scrape") -> "Scrape | None":
        """Return each counter's rise a second, or None after a restart. A new series has no rate yet."""
        seconds = self.at - before.at
        rates = []
        for name, values in self.values.items():
            if not name.endswith(COUNTER_SUFFIXES) or name not in before.values:
                continue
            earlier = before.values[name]
            for labels, value in values.items():
                if labels in earlier:
                    rates.append(Series(name, labels, (value - earlier[labels]) / seconds))
        if any(rate.value < 0 for rate in rates) or self._started_after(before):
            return None
        return Scrape(self.at, rates)

    def _started_after(self, before: "Scrape") -> bool:
        old_start = before._process_start()
        new_start = self._process_start()
        if not old_start or not new_start:
            return False
        return new_start > old_start + START_JITTER_S

    def _process_start(self) -> float | None:
        return min(self.values.get(PROCESS_START, {}).values(), default=None)


def parse(text: str, names: Collection[str]) -> list[Series]:
    """Return the series with these names from Prometheus's text format. A bad line is skipped."""
    series = []
    for line in text.splitlines():
        identifier_end = line.rfind("}") + 1 if "}" in line else line.find(" ")
        identifier = line[:identifier_end]
        name, _, _ = identifier.partition("{")
        if plain_name(name) not in names:
            continue
        try:
            name, labels = _parse_identifier(identifier)
            value, *_timestamp = line[identifier_end:].split()
            series.append(Series(name, labels, float(value)))
        except (ValueError, IndexError):
            continue
    return series


# Uncached, parsing labels would cost far more than all else that an agent does.
@lru_cache(maxsize=16384)
def _parse_identifier(identifier: str) -> tuple[str, Labels]:
    """Return the name and the labels of `name{label="value"}`."""
    families = list(text_string_to_metric_families(f"{identifier} 0"))
    sample = families[0].samples[0]
    return sample.name, frozenset(sample.labels.items())
