"""Inside one node: its NICs, GPUs, engines and collectors."""

from typing import Any

from dash import Input, Output, State, callback, dcc, html

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.scheduler.services import set_drained
from controlplane.telemetry import services as telemetry
from dashboard import context
from dashboard.actions import action, button, reload
from dashboard.cluster.frame import advice_note, frame
from dashboard.context import Query
from dashboard.widgets import card, empty, grid, row, state, table
from twin.specs.sample import GpuSample, NicSample
from twin.units import UNKNOWN, number, share, size

_TONES = {"ok": "good", "failed": "bad", "absent": "unknown"}


def layout(actor: Actor, query: Query, name: str, node: str) -> list[Any]:
    status, body = telemetry.status(actor, name), _inside(actor, name, node)
    drained = node in status["drained"]
    confirm = f"Drain {node}? Its instances finish what they have, and get nothing new."
    control = (
        button("Return to service", "return", node)
        if drained
        else button("Drain", "drain", node, confirm=confirm)
    )
    return [
        frame(status, "/topology"),
        row(
            html.H2(node),
            state("drained", "bad") if drained else None,
            *([control, advice_note(status)] if actor.may("operator") else []),
        ),
        dcc.Interval(id="node-clock", interval=2000),
        html.Data(id="node", value=node),
        html.Div(body, id="inside"),
    ]


@callback(
    Output("inside", "children"),
    Input("node-clock", "n_intervals"),
    State("cluster", "value"),
    State("node", "value"),
    prevent_initial_call=True,
)
def refresh(_: int, name: str, node: str) -> Any:
    return _inside(context.actor.get(), name, node)


def _inside(actor: Actor, name: str, node: str) -> Any:
    sample, hosted = telemetry.inside(actor, name, node)
    if sample is None:
        return empty("This node is not reporting.", html.P("Its figures return when its agent does."))
    engines = [
        [
            each.name,
            engine.rank,
            number(engine.waiting),
            number(engine.running),
            share(engine.kv_usage),
            each.state,
        ]
        for each in hosted
        for engine in each.engines
    ] + [[each.name, *[UNKNOWN] * 4, f"{each.state}: {each.detail}"] for each in hosted if not each.engines]
    collectors = [
        [key, state(each.state, _TONES[each.state]), each.detail] for key, each in sample.collectors.items()
    ]
    simulated = clusters.get(actor, name).simulated
    return grid(
        card(
            "NICs",
            table(
                ["NIC", "Role", "Speed", "In", "Out", "State"],
                map(_nic, sample.nics),
                "None is reported.",
                range(2, 5),
            ),
        ),
        card(
            "Engines",
            table(
                ["Instance", "Rank", "Waiting", "Running", "KV held", "State"],
                engines[:64],
                "None is reported.",
                range(1, 5),
            ),
            note="every rank of the instances that run here",
        ),
        card(
            "GPUs",
            table(
                ["GPU", "HBM used", "Busy", "Clock, MHz"],
                map(_gpu, sample.gpus),
                "None is reported.",
                range(1, 4),
            ),
        ),
        card(
            "Collectors",
            table(
                ["Collector", "Health", "Detail"],
                collectors,
                "A simulated node has none." if simulated else "None is reported.",
            ),
        ),
    )


def _nic(nic: NicSample) -> list[Any]:
    speed = UNKNOWN if nic.speed_bytes_per_s is None else f"{nic.speed_bytes_per_s * 8e-9:,.4g} Gb/s"
    up = (
        state("unknown", "unknown")
        if nic.up is None
        else state("up", "good")
        if nic.up
        else state("down", "bad")
    )
    return [
        nic.name,
        nic.role + " (proposed)" * nic.proposed,
        speed,
        size(nic.rx_bytes_per_s, "/s"),
        size(nic.tx_bytes_per_s, "/s"),
        up,
    ]


def _gpu(gpu: GpuSample) -> list[str]:
    return [
        gpu.name,
        f"{size(gpu.hbm_used_bytes)} of {size(gpu.hbm_total_bytes)}",
        share(gpu.busy),
        number(gpu.sm_clock_mhz),
    ]


@action("drain", State("cluster", "value"))
def drain(actor: Actor, node: str, name: str) -> str:
    note = set_drained(actor, name, node, True)["note"]
    reload()
    return f"{node} is drained: {note}."


@action("return", State("cluster", "value"))
def put_back(actor: Actor, node: str, name: str) -> str:
    set_drained(actor, name, node, False)
    reload()
    return f"{node} is back in service."
