"""Putting a question to a server's workers, or else answering it on this machine."""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from os import cpu_count
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import orjson

from controlplane.access.actors import COMMAND_LINE
from controlplane.cli.bootstrap import start_django
from controlplane.cli.output import progress_bar
from controlplane.cli.remote import call
from twin.analysis.planner.search import plan
from twin.analysis.whatif import gather, run_point
from twin.errors import InputError, validated
from twin.io.files import load_scenario
from twin.io.text import parse_setting
from twin.schema import brief
from twin.specs.messages import MAX_MESSAGE_BYTES
from twin.specs.simulation_request import SimulationRequest
from twin.specs.sizing import PlannerInput
from twin.specs.study import Study

Json = dict[str, Any]


def ask(
    scenario: str | None,
    cluster: str | None,
    trace: Path | None,
    settings: list[str],
    server: str | None,
    asked: Json,
    wait: bool = True,
) -> Json:
    """`asked` is the rest of a `Question`."""
    if (scenario is None) == (cluster is None):
        raise InputError("give either a scenario or --cluster")
    asked = {"name": asked.get("name") or (scenario or cluster or "")[-200:]} | {
        k: v for k, v in asked.items() if k != "name"
    }
    if scenario:
        loaded = load_scenario(scenario, trace, None, settings)
        asked["scenario"], trace = (
            brief(loaded),
            Path(loaded.workload.trace) if loaded.workload.trace else None,
        )
        asked["set"] = {
            f"workload.{key}": value
            for key, value in brief(loaded.workload).items()
            if trace and key != "trace"
        }
    else:
        asked |= {"cluster": cluster, "set": dict(map(parse_setting, settings))}
    question = validated(SimulationRequest, asked)
    return _ask_server(server, asked, trace, wait) if server else _answer_here(question, trace)


def wait_for(server: str, number: int) -> Json:
    with progress_bar(f"simulation {number}") as progress:
        while "input" not in (document := call(server, f"simulations/{number}")):
            progress(document["progress"])
            time.sleep(0.5)
    return dict(document)


def _ask_server(server: str, asked: Json, trace: Path | None, wait: bool) -> Json:
    if trace:
        if not trace.is_file() or trace.stat().st_size > MAX_MESSAGE_BYTES:
            raise InputError(
                f"{trace}: a server takes one file of up to {MAX_MESSAGE_BYTES // 2**20} MiB; gzip it"
            )
        asked["trace"] = call(server, "traces?" + urlencode({"name": trace.name}), trace.read_bytes())["id"]
    started = call(server, "simulations", orjson.dumps(asked))
    if not wait:
        return dict(started)
    print(f"Simulation {started['id']} has started, and goes on if you stop this.", file=sys.stderr)
    return wait_for(server, started["id"])


def _answer_here(question: SimulationRequest, trace: Path | None) -> Json:
    base, assumptions = question.scenario, []
    if question.cluster:
        start_django()
        from controlplane.predictions.services import observe_now

        observation = observe_now(COMMAND_LINE, question.cluster)
        base, assumptions = brief(observation.scenario), [] if trace else observation.assumptions
    asked = question.about(base, str(trace) if trace else None)
    document = {
        "name": question.name,
        "kind": "plan" if isinstance(asked, PlannerInput) else "study",
        "basis": "simulated",
        "state": "done",
        "version": version("twinpath"),
        "input": asked.model_dump(mode="json"),
        "assumptions": assumptions,
        "errors": [],
    }
    if isinstance(asked, Study):
        runs = _play(asked)
        return document | {"rows": gather(runs), "runs": runs}
    with progress_bar("planning") as progress:
        return document | {"answer": plan(asked, progress).model_dump(mode="json"), "rows": [], "runs": []}


def _play(study: Study) -> list[Json]:
    points, runs = study.points(), list[Json]()
    pool = ProcessPoolExecutor(min(len(points), cpu_count() or 1), get_context("spawn"))
    with pool, progress_bar(f"{len(points)} runs") as progress:
        outcomes = pool.map(
            run_point, [each.scenario for each in points], [study.find_capacity] * len(points)
        )
        for (settings, scenario), outcome in zip(points, outcomes, strict=True):
            whole = {"scenario": scenario.model_dump(mode="json"), "outcome": outcome.model_dump(mode="json")}
            runs.append({"settings": settings, "seed": scenario.seed, "state": "done"} | whole)
            progress(len(runs) / len(points))
    return runs
