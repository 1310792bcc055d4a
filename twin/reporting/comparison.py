"""What `simulate` and `compare` show: one or more scenarios, each under one or more policies."""

from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

from twin.reporting.cluster_outline import ClusterOutline, outline_of
from twin.reporting.remarks import merged_remarks
from twin.reporting.result_notes import notes
from twin.reporting.result_tables import ABSENT, Section, sections
from twin.simulator.results.result import Result
from twin.specs.calibration import Calibration
from twin.specs.cluster import ClusterSpec, PoolSpec
from twin.specs.roles import ROLES, Role
from twin.specs.scenario import Scenario
from twin.units import counted, size

DIFFERENT_WORKLOADS_NOTE = (
    "The scenarios have different workloads. To play the first one's on every cluster, add --same-workload."
)
SHOWN_IF_DIFFERENT: dict[str, Callable[[ClusterSpec], str]] = {
    "weights": lambda cluster: cluster.precision or cluster.model.precision,
    "KV cache": lambda cluster: cluster.kv_dtype,
    "calibration": lambda cluster: _calibration_text(cluster.calibration),
    "DRAM cache of a node": lambda cluster: size(
        cluster.pool(cluster.prefilling_role).hardware.dram_cache_gb * 1e9
    ),
}
"""A comparison of layouts is unfair if these differ too, and nothing else in the table would show it."""


class ComparedRun(NamedTuple):
    name: str
    """The user named the scenario so: by its file, or by its name in the catalog."""
    scenario: Scenario
    result: Result

    @property
    def outline(self) -> ClusterOutline:
        return outline_of(self.scenario.cluster.model_dump())


class Comparison:
    """Each run is a column, and the first is the baseline."""

    def __init__(self, runs: list[ComparedRun]) -> None:
        self.runs = runs
        self.results = [run.result for run in runs]
        self._names = list(dict.fromkeys(run.name for run in runs))
        self.title = (
            " against ".join(map(self._short_name, self._names))
            if self.has_several_scenarios
            else runs[0].name
        )
        self.labels = [self._label(run) for run in runs]

    @property
    def has_several_scenarios(self) -> bool:
        return len(self._names) > 1

    def sections(self) -> list[Section]:
        return [self._cluster_section(), *sections(self.results, self.labels)]

    def verdicts(self) -> list[str]:
        """Return, for each run, what limits it and how much more load fits."""
        return [
            f"{label}: {run.result.bottleneck}" for label, run in zip(self.labels, self.runs, strict=True)
        ]

    def notes(self) -> list[str]:
        lines = notes(self.results, self.labels)
        if len({run.scenario.workload for run in self.runs}) > 1:
            return [DIFFERENT_WORKLOADS_NOTE, *lines]
        return lines

    def defaults(self) -> list[str]:
        """Return the defaults that the results rest on."""
        return merged_remarks(self.labels, [result.assumptions for result in self.results])

    def _label(self, run: ComparedRun) -> str:
        if not self.has_several_scenarios:
            return run.result.policy
        name = self._short_name(run.name)
        has_several_policies = len(self.runs) > len(self._names)
        return f"{name}, {run.result.policy}" if has_several_policies else name

    def _short_name(self, name: str) -> str:
        """Leave out a file's folder, unless that is all that tells two scenarios apart."""
        file_names = [PurePath(each).name for each in self._names]
        file_name = PurePath(name).name
        return file_name if file_names.count(file_name) == 1 else name

    def _cluster_section(self) -> Section:
        clusters = [run.scenario.cluster for run in self.runs]
        rows = [["GPUs", *(run.outline.gpus_text for run in self.runs)]]
        if len({cluster.model for cluster in clusters}) > 1:
            rows.append(["model", *(cluster.model.preset or "custom" for cluster in clusters)])
        for label, text_of in SHOWN_IF_DIFFERENT.items():
            cells = [text_of(cluster) for cluster in clusters]
            if len(set(cells)) > 1:
                rows.append([label, *cells])
        for role in ROLES:
            if any(role in cluster.pools for cluster in clusters):
                rows += _pool_rows(role, clusters)
        rows.append(["shared store", *map(_store_text, clusters)])
        if self.has_several_scenarios:
            rows.append(["policy", *(result.policy for result in self.results)])
        return rows


def _pool_rows(role: Role, clusters: list[ClusterSpec]) -> Section:
    def cells(text_of: Callable[[ClusterSpec, PoolSpec], str]) -> list[str]:
        return [text_of(each, each.pool(role)) if role in each.pools else ABSENT for each in clusters]

    return [
        [f"{role} pool", *cells(lambda cluster, pool: counted(pool.nodes, "node"))],
        ["  each instance", *cells(lambda cluster, pool: str(cluster.layout(role)))],
    ]


def _calibration_text(calibration: Calibration) -> str:
    if calibration.preset is None:
        return "custom"
    is_as_shipped = calibration == Calibration(preset=calibration.preset)
    return calibration.preset if is_as_shipped else f"{calibration.preset}, changed"


def _store_text(cluster: ClusterSpec) -> str:
    return size(cluster.store.gb_per_s * 1e9, per="/s") if cluster.store else "none"
