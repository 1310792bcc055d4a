"""Tool-using conversations on real vLLM engines, recorded by the gateway and replayed by the twin.

The twin is first calibrated on other conversations. It needs `make engines`, and takes about six minutes.
"""

import json
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle, pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import TargetResult, error_target, finish, markdown_table
from benchmarks.ports import free_port
from benchmarks.real import paced_store
from benchmarks.real.cluster import USABLE_BUFFER, SteeredCluster, definition_of
from benchmarks.real.conversations import CONVERSATIONS
from benchmarks.real.conversations.base import Conversation, Turn
from benchmarks.real.conversations.clients import Clients
from benchmarks.real.conversations.task import Task
from benchmarks.real.engine import TOOL_OPTIONS, VllmEngine, connector_option, is_built
from benchmarks.stack import Stack, eventually
from twin.specs.roles import DISAGGREGATED_ROLES, Role
from twin.specs.workload import Observed, Workload

MAX_DURATION_ERROR = 0.15

NAME = "lab"
MODEL = "larger"
STORAGE_GBPS = 0.1
"""The model and the links are those of `benchmarks.engines`."""
BUFFER_GB = 0.3
POLICY = "dualpath"
AGENTS = 8
TOOL_CALLS = 5
TOOL_S = 0.1
ROLLOUTS = 32
CALIBRATION_AGENTS = (3, 12)
"""Only two loads can tell the cost of a step from the cost of a sequence. Neither is that of a replay."""
STRETCH_S = 70
"""At each load, a calibration needs a steady minute with 50 requests."""
DECLARED_WORKLOAD = Workload(
    observed=Observed(prompt_tokens=((600, 2400, 1),), output_tokens=((16, 56, 1),), hit_rate=0.75),
    agents=AGENTS,
    tool_s=TOOL_S * TOOL_CALLS / (TOOL_CALLS + 1),
)
"""A calibration takes only the mean pause from this. Its lengths and its hit rate are measured."""


class Run(NamedTuple):
    name: str
    conversations: list[list[Turn]]
    duration_s: float
    recording: Path

    @property
    def pause_share(self) -> float:
        """The longest conversation waited for its tools during this share of the run."""
        pauses = max(len(turns) for turns in self.conversations) - 1
        return pauses * TOOL_S / self.duration_s

    @property
    def later_hit_rate(self) -> float | None:
        """This share of the prompts' tokens was cached, in the turns after each conversation's first."""
        later = [turn for turns in self.conversations for turn in turns[1:]]
        if not later:
            return None
        return sum(turn.cached_tokens for turn in later) / sum(turn.prompt_tokens for turn in later)


class ConversationTestbed:
    """A control plane, a prefill and a decode engine with the connector, and a gateway that records."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._recording = stack.folder / "recorded.csv"
        store_port = free_port()
        stack.start("store", "python", paced_store.__file__, store_port, STORAGE_GBPS)
        self.engines = {role: self._start_engine(role, store_port) for role in DISAGGREGATED_ROLES}
        stack.start_twinpath_up()
        for engine in self.engines.values():
            engine.wait_until_ready()

        pools = {role: [engine] for role, engine in self.engines.items()}
        definition = definition_of(NAME, MODEL, pools, STORAGE_GBPS, buffer_gb=BUFFER_GB * USABLE_BUFFER)
        definition = definition.model_copy(update={"workload": DECLARED_WORKLOAD})
        self._cluster = SteeredCluster(stack, definition, free_port(), "--record", self._recording)
        for role, engine in self.engines.items():
            command = self._cluster.agent_command(stack.urls[0], engine, role)
            stack.start(f"{role}-agent", *command, user=None, **self._cluster.agent_environment)
        self._cluster.set_policy(POLICY)
        self._clients = Clients(self._cluster.url)
        self._turns_taken: list[Turn] = []

    def calibrate(self) -> Path:
        """Calibrate on steady traffic, and return the file of the scenario that the control plane gives."""
        for agents in CALIBRATION_AGENTS:
            self._keep_busy(agents)
        calibrated = self._stack.run("calibrate", "--cluster", NAME, "--apply")
        print(calibrated.stdout, calibrated.stderr, sep="", file=sys.stderr, flush=True)
        calibrated.check_returncode()
        path = self._stack.folder / "scenario.json"
        path.write_text(json.dumps(self._cluster.get("scenario")["scenario"]))
        return path

    def run(self, name: str, conversations: Sequence[Conversation], tool_calls: int) -> Run:
        """Hold the conversations at once, and put their rows of the recording in a file of their own."""
        header, *earlier_rows = self._recorded_lines()

        def hold(conversation: Conversation) -> list[Turn]:
            return list(conversation.turns(self._clients, tool_calls, TOOL_S))

        started_at = time.monotonic()
        with ThreadPoolExecutor(len(conversations)) as threads:
            held = list(threads.map(hold, conversations))
        duration_s = time.monotonic() - started_at

        for turns in held:
            self._turns_taken += turns
        _, *rows = self._recorded_lines()
        recording = self._stack.folder / f"rows-from-{len(earlier_rows)}.csv"
        recording.write_text("".join([header, *rows[len(earlier_rows) :]]))
        return Run(name, held, duration_s, recording)

    def replay_s(self, scenario: Path, run: Run) -> float:
        printed = self._stack.output("simulate", scenario, "--trace", run.recording, "--json")
        return float(json.loads(printed)["jct_s"])

    def _start_engine(self, role: Role, store_port: int) -> VllmEngine:
        """Start an engine with no prefix cache in HBM, so that every hit goes through the connector."""
        connector = connector_option(role, f"http://127.0.0.1:{store_port}/{role}", buffer_gb=BUFFER_GB)
        options = [*connector, *TOOL_OPTIONS, "--no-enable-prefix-caching"]
        return VllmEngine(self._stack.start, role, MODEL, options)

    def _keep_busy(self, agents: int) -> None:
        """Have each agent hold one conversation after another, in each API in turn."""
        deadline = time.monotonic() + STRETCH_S
        kinds = cycle(CONVERSATIONS.values())

        def work(agent: int) -> None:
            for number in count():
                task = Task(f"calibration {agents} {agent} {number}")
                # Conversations of different lengths keep the agents out of step, and so the load steady.
                tool_calls = TOOL_CALLS if number else agent % TOOL_CALLS
                for turn in next(kinds)(task, stream=True).turns(self._clients, tool_calls, TOOL_S):
                    self._turns_taken.append(turn)
                    if time.monotonic() > deadline:
                        return

        with ThreadPoolExecutor(agents) as threads:
            list(threads.map(work, range(agents)))

    def _recorded_lines(self) -> list[str]:
        """Return the header and the rows, once the gateway has written a row for every turn."""

        def read() -> list[str]:
            return self._recording.read_text().splitlines(keepends=True)

        eventually(lambda: len(read()) == 1 + len(self._turns_taken))
        return read()


def run_all(testbed: ConversationTestbed) -> list[Run]:
    runs = []
    for api, kind in CONVERSATIONS.items():
        conversations = [kind(Task(f"{api} {agent}"), stream=True) for agent in range(AGENTS)]
        runs.append(testbed.run(f"{AGENTS} conversations, {api}", conversations, TOOL_CALLS))
    chat = CONVERSATIONS["chat"]
    # They have no seed, because on a CPU vLLM dies of a seeded request whose prefill is cut into chunks.
    rollouts = [chat(Task("rollout"), stream=True, temperature=1) for _ in range(ROLLOUTS)]
    runs.append(testbed.run(f"{ROLLOUTS} rollouts of one prompt", rollouts, tool_calls=0))
    return runs


def row_of(run: Run, replay_s: float) -> list[str]:
    turns = sum(map(len, run.conversations))
    hit_rate = "" if run.later_hit_rate is None else f"{run.later_hit_rate:.0%}"
    durations = [f"{run.duration_s:.1f} s", f"{replay_s:.1f} s"]
    return [run.name, str(turns), hit_rate, f"{run.pause_share:.0%}", *durations]


def replay_target(run: Run, replay_s: float) -> TargetResult:
    error = replay_s / run.duration_s - 1
    return error_target(f"the replay's error in duration: {run.name}", error, MAX_DURATION_ERROR)


def hits_target(runs: list[Run]) -> TargetResult:
    """Count a hit only if it is longer than the last turn's, since all first turns share the tools."""
    pairs = [pair for run in runs for turns in run.conversations for pair in pairwise(turns)]
    hits = sum(turn.cached_tokens > last_turn.cached_tokens for last_turn, turn in pairs)
    name = "later turns that hit their own conversation's KV"
    return TargetResult(name, f"{hits} of {len(pairs)}", "all", met=hits == len(pairs))


def main() -> None:
    if not is_built():
        sys.exit("This benchmark needs real engines. Run `make engines` first.")
    with Stack() as stack:
        testbed = ConversationTestbed(stack)
        scenario = testbed.calibrate()
        runs = run_all(testbed)
        replays = [(run, testbed.replay_s(scenario, run)) for run in runs]
    headings = ["run", "turns", "cached in later turns", "tool pauses", "real", "replayed"]
    print(markdown_table(headings, [row_of(*replay) for replay in replays]), end="\n\n")
    finish([hits_target(runs), *(replay_target(*replay) for replay in replays)])


if __name__ == "__main__":
    main()
