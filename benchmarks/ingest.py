"""The largest fleet that one machine can watch, what a sample costs, and what happens past the limit."""

import os
from argparse import ArgumentParser
from resource import RLIMIT_NOFILE, getrlimit, setrlimit
from typing import NamedTuple

from benchmarks import release
from benchmarks.common import TargetResult, finish, markdown_table
from benchmarks.ingest_trial import WARM_UP_S, IngestTrial
from benchmarks.stack import Stack

MAX_SHARE_OF_RELEASE_CPU = 1 / 3
BREAKING_STEP_NODES = 500
MAX_SOURCES = 4096
"""A cluster takes no more agents than this."""


class RunSize(NamedTuple):
    nodes: int
    duration_s: int


PARTS = {
    "cpu": RunSize(nodes=500, duration_s=180),
    "postgresql": RunSize(nodes=1000, duration_s=300),
    "sqlite": RunSize(nodes=144, duration_s=300),
    "backlog": RunSize(nodes=1000, duration_s=240),
    "breaking": RunSize(nodes=1500, duration_s=60),
}


def postgresql_targets(nodes: int, duration_s: int) -> list[TargetResult]:
    with Stack() as stack:
        stack.start_production()
        trial = IngestTrial(stack, "PostgreSQL", nodes, duration_s)
        targets = [*trial.run(), trial.week_target()]
    _print_costs({f"{nodes} nodes": trial.cpu_us_per_sample})
    return targets


def sqlite_targets(nodes: int, duration_s: int) -> list[TargetResult]:
    with Stack() as stack:
        stack.start_twinpath_up()
        return list(IngestTrial(stack, "SQLite", nodes, duration_s).run())


def backlog_targets(nodes: int, duration_s: int) -> list[TargetResult]:
    with Stack() as stack:
        stack.start_production()
        return IngestTrial(stack, "PostgreSQL", nodes, duration_s).run_with_a_backlog()


def cpu_target(nodes: int, duration_s: int) -> TargetResult:
    """Put the same load on the release and on today's code, and print what each kind of process takes."""
    costs_us = {}
    for label, is_release in ("the release", True), ("today", False):
        with Stack() as stack:
            if is_release:
                release.write_command(stack.folder)
                stack.environment["PATH"] = os.pathsep.join([str(stack.folder), stack.environment["PATH"]])
            stack.start_production()
            trial = IngestTrial(stack, label, nodes, duration_s)
            trial.run()
            costs_us[label] = trial.cpu_us_per_sample
    _print_costs(costs_us)
    release_us, today_us = (sum(costs.values()) for costs in costs_us.values())
    return TargetResult(
        f"PostgreSQL, {nodes} nodes: CPU time for each sample, as a share of the release's",
        f"{today_us / release_us:.2f}",
        f"{MAX_SHARE_OF_RELEASE_CPU:.2f}",
        met=today_us <= MAX_SHARE_OF_RELEASE_CPU * release_us,
    )


def _print_costs(costs_us: dict[str, dict[str, float]]) -> None:
    kinds = list(next(iter(costs_us.values())))
    rows = [
        [label, *(f"{costs[kind]:.0f}" for kind in kinds), f"{sum(costs.values()):.0f}"]
        for label, costs in costs_us.items()
    ]
    print(markdown_table(["µs of CPU for each sample", *kinds, "all"], rows), end="\n\n", flush=True)


def print_breaking_point(first_nodes: int, duration_s: int) -> None:
    """Grow the fleet until samples are lost, or the browser or the API has to wait too long."""
    print(f"Where it breaks, in runs of {duration_s} s:")
    for nodes in range(first_nodes, MAX_SOURCES, BREAKING_STEP_NODES):
        with Stack() as stack:
            stack.start_production()
            trial = IngestTrial(stack, "PostgreSQL", nodes, duration_s)
            results = trial.run()
            false_alerts = trial.alerts_of_lost_nodes()
        print(
            f"{nodes} nodes: {results.samples_kept.figure} samples, "
            f"{results.browser_delay.figure} to the browser (median {trial.median_delay_s:.2f} s), "
            f"API {results.api_latency.figure}, "
            f"history at most {trial.most_history_behind_s:.0f} s behind, {false_alerts} false alerts, "
            f"{sum(trial.cpu_us_per_sample.values()):.0f} µs of CPU for each sample",
            flush=True,
        )
        if not (results.samples_kept.met and results.browser_delay.met and results.api_latency.met):
            return


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="Run this part; may be repeated.")
    parser.add_argument("--nodes", type=int, help="The fleet's size, in place of each part's own.")
    parser.add_argument("--seconds", type=int, help="The length of a run, in place of each part's own.")
    options = parser.parse_args()
    if options.nodes is not None and not 1 <= options.nodes <= MAX_SOURCES:
        parser.error(f"--nodes must be from 1 to {MAX_SOURCES}")
    if options.seconds is not None and options.seconds < 2 * WARM_UP_S:
        parser.error(f"--seconds must be at least {2 * WARM_UP_S}")

    _, most_open_files = getrlimit(RLIMIT_NOFILE)
    setrlimit(RLIMIT_NOFILE, (most_open_files, most_open_files))  # Each node has a socket.
    targets = []
    for part in options.only or PARTS:
        nodes = options.nodes or PARTS[part].nodes
        duration_s = options.seconds or PARTS[part].duration_s
        if part == "cpu":
            targets.append(cpu_target(nodes, duration_s))
        elif part == "postgresql":
            targets += postgresql_targets(nodes, duration_s)
        elif part == "sqlite":
            targets += sqlite_targets(nodes, duration_s)
        elif part == "backlog":
            targets += backlog_targets(nodes, duration_s)
        else:
            print_breaking_point(nodes, duration_s)
    if targets:
        finish(targets)


if __name__ == "__main__":
    main()
