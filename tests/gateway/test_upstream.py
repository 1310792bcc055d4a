"""A serving gateway's link to the control plane."""

import asyncio
from http import HTTPStatus

from websockets.asyncio.server import serve

from agents.cli.options import uplink_to
from agents.gateway import upstream
from agents.gateway.metrics import GatewayMetrics
from agents.gateway.plan_store import PlanStore
from agents.gateway.serving_cluster import QueueLimits
from agents.gateway.state_file import StateFile
from agents.tasks import beside
from benchmarks.pools import plan_for
from tests.gateway.mocks import two_by_two
from twin.specs.messages import NewPlan

REFUSALS = 3


def test_a_gateway_that_was_refused_follows_plans_again_once_it_is_let_in(tmp_path, monkeypatch, caplog):
    """A proxy may answer 403 for a while, and so does an older control plane whose database is away."""
    monkeypatch.setattr(upstream, "REFUSED_RETRY_S", 0)
    fleet = two_by_two("vllm")
    state_path = tmp_path / "state.json"
    state_path.write_text(StateFile(definition=fleet, plan=plan_for(fleet)).model_dump_json())
    plans = PlanStore(fleet.name, state_path)
    refusals = [HTTPStatus.FORBIDDEN] * REFUSALS
    has_followed = asyncio.Event()

    def refuse_at_first(connection, request):
        return connection.respond(refusals.pop(), "") if refusals else None

    async def send_a_plan(socket):
        await socket.send(NewPlan(plan=plans.plan.model_copy(update={"number": 8})).model_dump_json())
        async for message in socket:
            if '"following"' in message:
                has_followed.set()

    async def run():
        async with serve(send_a_plan, "127.0.0.1", 0, process_request=refuse_at_first) as server:
            _, port = server.sockets[0].getsockname()
            uplink = uplink_to(f"http://127.0.0.1:{port}", fleet.name, "gateway", "gateway", token="token")
            link = upstream.ClusterLink(uplink, plans, turns=None)
            metrics = GatewayMetrics([plans], lambda: 0, 1)
            async with beside(upstream.Upstream(link, metrics, "", QueueLimits(1, 1), stall_s=60).run()):
                await asyncio.wait_for(has_followed.wait(), 60)

    asyncio.run(run())
    assert plans.cluster.dispatcher.plan.number == 8
    assert caplog.text.count("refuses TWINPATH_TOKEN") == 1
