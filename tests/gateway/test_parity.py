"""One list of events, played through each caller of the dispatcher, gives the same decisions."""

import asyncio
from random import Random
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from agents.gateway.serving_cluster import ServingCluster
from agents.probe.replay import Replay
from tests.gateway.placing import placed, prompt_of
from tests.twin.test_dispatcher import edited, fleet, plan_of, with_connector
from twin.control.placement_preview import preview_placement
from twin.scheduling.engine_map import EngineMap
from twin.scheduling.health import EngineHealth
from twin.simulator.twin import Twin
from twin.specs.fault import Fault
from twin.specs.roles import DISAGGREGATED_ROLES
from twin.telemetry.cluster_state import ClusterState
from twin.workloads.trajectory import Trajectory, Turn

CLUSTER = edited(with_connector(fleet()), reverse=True)
NODES = {"p0": "prefill-0", "d1": "decode-1"}


class Caller:
    """A request is known by its number of tokens. Decisions are noted as the dispatcher gives them."""

    def __init__(self, dispatcher):
        self.decisions, self.tickets = [], {}
        dispatch = dispatcher.dispatch

        def noting():
            placed = dispatch()
            for each in placed:
                self.tickets[each.input_tokens] = each
                engines = [str(each.placed_on[role].mapped) for role in DISAGGREGATED_ROLES]
                self.decisions.append((each.input_tokens, *engines, *each.read_tokens.values()))
            return placed

        dispatcher.dispatch = noting

    async def settle(self):
        for _ in range(5):
            await asyncio.sleep(0)


class Simulator(Caller):
    """The twin with no hardware, so that the script says when each stage ends."""

    def __init__(self, plan):
        self.twin = Twin(CLUSTER.cluster, CLUSTER.topology(), plan)
        self.paths = {}
        self.twin.reads.start = self._start
        self.twin.prefill_instances = dict.fromkeys(self.twin.prefill_instances, Mock())
        self.twin.decode = Mock()
        super().__init__(self.twin.dispatcher)

    def _start(self, path):
        self.paths[path.request.input_tokens] = path

    def submit(self, tokens, hit):
        self.twin.agents.start(Trajectory([Turn(tokens, 2, hit, 0)]), self.twin.clock.now)

    def read_done(self, tokens):
        self.twin.read_done(self.paths[tokens])

    def prefill_done(self, tokens):
        self.twin.prefilled(self.paths[tokens], self.twin.clock.now)
        self.twin.dispatch()

    def finished(self, tokens):
        self.twin.finished(self.paths[tokens])
        self.twin.dispatch()

    def follow(self, plan):
        self.twin.follow(plan)

    def fail(self, name):
        self.twin.faults.begin(name, Fault(kind="node", node=NODES[name]))

    def recover(self, name):
        self.twin.faults.end(name)

    async def settle(self):
        self.twin.clock.run(until=self.twin.clock.now + 1)


class Gateway(Caller):
    def __init__(self, plan):
        self.pool, self.tasks = ServingCluster(CLUSTER, plan), {}
        super().__init__(self.pool.dispatcher)

    def submit(self, tokens, hit):
        async def serve():
            async with placed(self.pool, prompt_of(tokens, hit)):
                await asyncio.Event().wait()

        self.tasks[tokens] = asyncio.create_task(serve())

    def read_done(self, tokens):
        self.pool.read_done(self.tickets[tokens])

    def prefill_done(self, tokens):
        self.pool.prefilled(self.tickets[tokens])

    def finished(self, tokens):
        self.tasks[tokens].cancel()

    def follow(self, plan):
        self.pool.follow(plan)

    def fail(self, name):
        self.pool.take_out(self.pool.instances[name], EngineHealth.DEAD, "is off")

    def recover(self, name):
        self.pool.put_back(self.pool.instances[name])


class Probe(Caller):
    """The probe's replay, with hosts that load nothing. Its requests have no stages."""

    def __init__(self, plan):
        self.hosts = SimpleNamespace(silent={}, setup=SimpleNamespace(blocks=1))
        self.replay, self.ends, self.tasks = Replay(EngineMap.of(CLUSTER), self.hosts, plan), {}, []
        self.replay._load = lambda ticket: self.ends[ticket.input_tokens].wait()
        super().__init__(self.replay._dispatcher)

    def submit(self, tokens, hit):
        self.ends[tokens] = asyncio.Event()
        self.tasks.append(asyncio.create_task(self.replay._agent(iter([[(tokens, hit)]]))))

    def finished(self, tokens):
        self.ends[tokens].set()

    def follow(self, plan):
        self.replay.follow(plan)

    def fail(self, name):
        self.hosts.silent[NODES[name]] = "gone"
        self.replay.follow(self.replay.plan)

    def recover(self, name):
        del self.hosts.silent[NODES[name]]
        self.replay.follow(self.replay.plan)


async def decisions_of(kind, plan, stages):
    """Two instances fail, a queue forms, they recover, and the plan drains a node for a while."""
    caller, random, ahead = kind(plan), Random(0), {}
    fixed = {
        0: ("fail", "p0"),
        1: ("fail", "d1"),
        120: ("recover", "d1"),
        160: ("recover", "p0"),
        200: (
            "follow",
            plan.model_copy(update={"avoid": ("decode-0",), "read_bytes_per_s": {"prefill-1": 1e9}}),
        ),
        260: ("follow", plan),
    }
    for step in range(400):
        ready = [tokens for tokens in caller.tickets if ahead[tokens]]
        if step in fixed:
            event, *arguments = fixed[step]
        elif not ready or random.random() < 0.6 / len(stages) ** 0.5:
            hit = 64 * random.randrange(500, 1500)
            tokens = hit + step
            while tokens in ahead:
                tokens += 1
            event, *arguments = "submit", tokens, hit
            ahead[tokens] = list(stages)
        else:
            tokens = random.choice(ready)
            event, *arguments = ahead[tokens].pop(0), tokens
        getattr(caller, event)(*arguments)
        await caller.settle()
        caller.decisions.append(step)
    return list(caller.decisions)


PLANS = [plan_of(preset, beta=100_000, keep_in="none") for preset in ("basic", "dualpath", "adaptive")]


@pytest.mark.parametrize("plan", PLANS, ids=["basic", "dualpath", "adaptive"])
@pytest.mark.parametrize(
    ("stages", "others"),
    [(["read_done", "prefill_done", "finished"], [Gateway]), (["finished"], [Gateway, Probe])],
    ids=["in stages", "at once"],
)
def test_every_caller_makes_the_simulators_decisions(plan, stages, others):
    expected = asyncio.run(decisions_of(Simulator, plan, stages))
    assert sum(isinstance(each, tuple) for each in expected) > 60
    for kind in others:
        assert asyncio.run(decisions_of(kind, plan, stages)) == expected


@pytest.mark.parametrize("plan", PLANS, ids=["basic", "dualpath", "adaptive"])
def test_the_placement_page_answers_as_the_simulator_would(plan):
    plan = plan.model_copy(update={"avoid": ("prefill-0",)})
    simulator = Simulator(plan)
    simulator.submit(50_000, 48_000)
    asyncio.run(simulator.settle())
    answer = preview_placement(CLUSTER, plan, ClusterState().status(0), 50_000, 48_000)
    assert simulator.decisions == [(50_000, *answer.engines.values(), *answer.read_tokens.values())]


def test_the_placement_page_leaves_out_figures_that_are_unknown():
    answer = preview_placement(CLUSTER, PLANS[1], ClusterState().status(0), 50_000, 48_000)
    assert answer.engines
    assert " - " not in " ".join(answer.reasons)
