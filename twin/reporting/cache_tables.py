"""A cache curve as a verdict, a table, notes and CSV records."""

from twin.analysis.cache_curve.result import KNEE_SHARE, CacheCurve, CachePoint, Mark
from twin.reporting.csv_text import CsvRecord
from twin.reporting.text_table import TextTable
from twin.units import per_second, share, size

MARK_LABELS: dict[Mark, str] = {
    "knee": "knee",
    "working_set": "working set",
    "hbm": "HBM today",
    "dram": "DRAM today",
    "store": "store today",
    "asked": "asked for",
}
TIERS: tuple[Mark, ...] = ("hbm", "dram", "store")


def gigabytes(size_gb: float | None, per: str = "") -> str:
    return size(None if size_gb is None else size_gb * 1e9, per)


def cache_verdict(curve: CacheCurve) -> str:
    knee = curve.marked("knee")
    if knee is None:
        return "No cache helps this workload: none of its requests is known to repeat a prefix."
    traffic = (
        f"{gigabytes(knee.read_gb_per_request)} and writes {gigabytes(knee.write_gb_per_request)} a request"
    )
    if knee.read_gb_per_s is not None:
        traffic = f"{gigabytes(knee.read_gb_per_s, '/s')} and writes {gigabytes(knee.write_gb_per_s, '/s')}"
    return (
        f"A cache of {gigabytes(knee.capacity_gb)} hits {share(knee.hit_rate)} of input tokens, and reads "
        f"{traffic}; the most that any cache hits is {share(curve.unlimited_hit_rate)}, "
        f"which takes {gigabytes(curve.working_set_gb)}."
    )


def cache_table(curve: CacheCurve) -> TextTable:
    traffic = [_traffic_cells(point) for point in curve.curve]
    figure_headings = ["hit rate", *traffic[0]]
    rows = [
        [_size_cell(point), share(point.hit_rate), *cells.values()]
        for point, cells in zip(curve.curve, traffic, strict=True)
    ]
    return TextTable(["cache size", *figure_headings], rows, numeric_headings=figure_headings)


def cache_notes(curve: CacheCurve) -> list[str]:
    pace = "" if curve.requests_per_s is None else f" at {per_second(curve.requests_per_s)} a second"
    notes = [
        f"The curve is that of one LRU cache that drops a prefix from its end, for {curve.requests:,} "
        f"requests{pace}, with {curve.kv_bytes_per_token:,} bytes of {curve.kv_dtype} KV a token."
    ]
    if curve.knee_gb:
        stored = (
            ""
            if curve.distinct_gb is None
            else f" The workload stores {gigabytes(curve.distinct_gb)} in all."
        )
        notes.append(
            f"The knee is the smallest cache with {KNEE_SHARE:.0%} of the possible hits, and the working set "
            f"the smallest that loses none.{stored}"
        )
    if any(map(curve.marked, TIERS)):
        notes.append(
            "Today's sizes are the whole cluster's. Its HBM and DRAM are many small caches, which do this "
            "well only if each request returns to its prefix; running requests take part of the HBM, too."
        )
    if curve.requests_per_s is None:
        notes.append(
            "The request rate is unknown, and so is the bandwidth. Give the requests a second to see it."
        )
    return notes + curve.assumptions


def cache_records(curve: CacheCurve) -> list[CsvRecord]:
    return [point.model_dump() | {"marks": " ".join(point.marks)} for point in curve.curve]


def marks_label(point: CachePoint) -> str:
    return ", ".join(MARK_LABELS[mark] for mark in point.marks)


def _size_cell(point: CachePoint) -> str:
    return (
        f"{gigabytes(point.capacity_gb)} ({marks_label(point)})"
        if point.marks
        else gigabytes(point.capacity_gb)
    )


def _traffic_cells(point: CachePoint) -> dict[str, str]:
    if point.read_gb_per_s is None:
        return {
            "read a request": gigabytes(point.read_gb_per_request),
            "written a request": gigabytes(point.write_gb_per_request),
        }
    cells = {"read": gigabytes(point.read_gb_per_s, "/s"), "write": gigabytes(point.write_gb_per_s, "/s")}
    if point.peak_read_gb_per_s is not None:
        cells["read, busiest minute"] = gigabytes(point.peak_read_gb_per_s, "/s")
        cells["write, busiest minute"] = gigabytes(point.peak_write_gb_per_s, "/s")
    return cells
