"""Reads what a Dynamo worker says of itself, beside or in place of its engine's series."""

from agents.collectors.dialects import DYNAMO
from agents.collectors.router import is_dynamo_front_end
from agents.collectors.series import Scrape
from twin.specs.roles import DISAGGREGATED_ROLES, Role
from twin.specs.sample import EngineSample

_NOT_WORKERS = {"router", "encode"}
"""These components take requests as a worker does, but hold no KV."""


def is_worker(scrape: Scrape) -> bool:
    return not is_dynamo_front_end(scrape) and bool(_components_in(scrape) - _NOT_WORKERS)


def role_in(scrape: Scrape) -> Role | None:
    """Return the side that the worker's component names. The default, `backend`, is decode or colocated."""
    components = _components_in(scrape)
    return next((role for role in DISAGGREGATED_ROLES if components == {role}), None)


def fill_gaps(by_engine: list[EngineSample], by_worker: list[EngineSample]) -> list[EngineSample]:
    """Return the engine's samples, with the worker's figure for each that no rank of the engine gives."""
    gaps = []
    if all(sample.kv_usage is None for sample in by_engine):
        gaps.append("kv_usage")
    if all(sample.requests_per_s is None for sample in by_engine):
        gaps.append("requests_per_s")
    # The worker's requests in flight include those that wait in the engine.
    if all(sample.running is None and sample.waiting is None for sample in by_engine):
        gaps.append("running")
    samples = {sample.rank: sample for sample in by_engine}
    for worker in by_worker:
        figures = worker.model_dump(include=set(gaps), exclude_none=True)
        if figures:
            sample = samples.get(worker.rank, EngineSample(rank=worker.rank))
            samples[worker.rank] = sample.model_copy(update=figures)
    return [samples[rank] for rank in sorted(samples)]


def _components_in(scrape: Scrape) -> set[str]:
    own = scrape.with_prefix(DYNAMO)
    return {labels.get("dynamo_component", "") for name in own.values for labels, _ in own.rows(name)}
