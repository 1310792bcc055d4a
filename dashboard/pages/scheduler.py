"""The scheduler's page: the plan in force, where a request would go, and the scaling advice."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

from dash import Input, Output, State, callback, dcc, html

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.scaling import services as scaling
from controlplane.scaling.schemas import ScalingReport
from controlplane.scheduler import services as scheduler
from controlplane.scheduler.schemas import EstimatedPlacement, PlanInForce
from controlplane.telemetry.declared import declaration
from controlplane.telemetry.services import status_of
from dashboard import context
from dashboard.actions import action, action_button, navigate
from dashboard.cluster.header import CLUSTER_NAME, NOT_FOLLOWED, cluster_header
from dashboard.cluster.live_regions import unless_deleted
from dashboard.cluster.path_split import split_bar, split_legend
from dashboard.forms import field, parse_number, text_input
from dashboard.query import Query, parse_query, query_value
from dashboard.tables import Column, NumericColumn, left_out_note, table
from dashboard.widgets import (
    bullets,
    card,
    empty_state,
    format_time,
    grid,
    indicator,
    placeholder,
    row,
    stack,
)
from twin.errors import InputError
from twin.telemetry.shape import ClusterShape
from twin.units import number, share, size

REFRESH_MS = 3000
MAX_NODES_SHOWN = 24
MAX_PROMPT_TOKENS = 1e8
DEFAULT_PROMPT_TOKENS = 32_000
DEFAULT_CACHED_TOKENS = 31_500

Panel = list[Any]


class ExampleRequest(NamedTuple):
    """The page shows where this request would go. Its sizes are in the URL."""

    prompt_tokens: int
    cached_tokens: int

    @classmethod
    def from_query(cls, query: Query) -> Self:
        prompt = query_value(query, "prompt", str(DEFAULT_PROMPT_TOKENS))
        cached = query_value(query, "cached", str(DEFAULT_CACHED_TOKENS))
        return cls(
            prompt_tokens=round(parse_number("prompt", prompt, high=MAX_PROMPT_TOKENS)),
            cached_tokens=round(parse_number("cached", cached, high=MAX_PROMPT_TOKENS)),
        )


def layout(actor: Actor, query: Query, cluster_name: str) -> list[Any]:
    cluster = clusters.get(actor, cluster_name)
    header = cluster_header(status_of(cluster), "Scheduler")
    if not cluster.serving:
        explanation = html.P("The scheduler needs to know the cluster's model and pools.")
        link = dcc.Link("Declare them on the Topology tab", href=f"/clusters/{cluster_name}/topology")
        return [header, empty_state("This cluster has no plan", explanation, link)]

    request = ExampleRequest.from_query(query)
    panels = _panels_by_id(actor, cluster_name, request)
    plan_card = card("The plan in force", stack(*panels["plan"], id="plan"))
    placement_card = _placement_card(request, panels["placement"])
    advice_card = _advice_card(actor, cluster, panels["advice"])
    return [
        header,
        dcc.Interval(id="scheduler-clock", interval=REFRESH_MS),
        grid(plan_card, stack(placement_card, advice_card)),
    ]


def _placement_card(request: ExampleRequest, panel: Panel) -> html.Section:
    form = row(
        field("Prompt tokens", text_input("prompt", request.prompt_tokens)),
        field("Cached tokens", text_input("cached", request.cached_tokens)),
        action_button("Ask", "preview-placement"),
    )
    return card("Where would a request go now?", form, stack(*panel, id="placement"), basis="estimated")


def _advice_card(actor: Actor, cluster: Cluster, panel: Panel) -> html.Section:
    parts = [stack(*panel, id="advice")]
    if cluster.simulated and actor.may("operator"):
        parts.append(row(action_button("Apply the advice", "apply-advice")))
    note = "" if cluster.simulated else "Your autoscaler can read this from /metrics."
    return card("Scaling advice", *parts, basis="estimated", note=note)


@callback(
    output={panel_id: Output(panel_id, "children") for panel_id in ("plan", "placement", "advice")},
    inputs={
        "_ticks": Input("scheduler-clock", "n_intervals"),
        "cluster_name": CLUSTER_NAME,
        "search": State("url", "search"),
    },
    prevent_initial_call=True,
)
def refresh(_ticks: int, cluster_name: str, search: str | None) -> dict[str, Panel]:
    request = ExampleRequest.from_query(parse_query(search))
    with unless_deleted():
        return _panels_by_id(context.actor.get(), cluster_name, request)


def _panels_by_id(actor: Actor, cluster_name: str, request: ExampleRequest) -> dict[str, Panel]:
    shape = ClusterShape.of(declaration(clusters.get(actor, cluster_name)), (), store_is_reported=False)

    def placement() -> EstimatedPlacement:
        return scheduler.placement(actor, cluster_name, request.prompt_tokens, request.cached_tokens)

    return {
        "plan": _panel_or_reason(lambda: _plan_panel(scheduler.plan_in_force(actor, cluster_name), shape)),
        "placement": _panel_or_reason(lambda: _placement_panel(placement(), shape)),
        "advice": _panel_or_reason(lambda: _advice_panel(scaling.read(actor, cluster_name))),
    }


def _panel_or_reason(draw: Callable[[], Panel]) -> Panel:
    """Draw a panel, or say why its service has no answer yet, so that the other panels are still shown."""
    try:
        return draw()
    except InputError as refusal:
        return [placeholder(str(refusal))]


def _plan_panel(plan: PlanInForce, shape: ClusterShape) -> Panel:
    made_at = format_time(plan.created_at)
    panel = [
        html.P(f"Plan {plan.number} was made at {made_at}, from policy revision {plan.policy_revision}."),
        _followers_row(plan),
        _thresholds_table(plan, shape),
        html.H3("Reasons for this plan"),
        bullets(plan.reasons),
    ]
    if shape.has_store:
        panel += [
            html.H3("Storage reads by node, slowest first"),
            _read_rates_table(plan),
            left_out_note(len(plan.read_bytes_per_s), MAX_NODES_SHOWN),
        ]
    return panel


def _followers_row(plan: PlanInForce) -> html.Div:
    if not plan.followers:
        return row(indicator(NOT_FOLLOWED, "unknown"))
    return row(*(_follower(name, followed, plan.number) for name, followed in plan.followers.items()))


def _follower(name: str, followed_plan: int | None, current_plan: int) -> html.Span:
    if followed_plan == current_plan:
        return indicator(f"The agent {name} follows this plan.", "good")
    if followed_plan is None:
        return indicator(f"The agent {name} has not acknowledged a plan yet.", "bad")
    return indicator(f"The agent {name} is still on plan {followed_plan}.", "bad")


def _thresholds_table(plan: PlanInForce, shape: ClusterShape) -> html.Div:
    rows = []
    if shape.has_read_paths:
        rows.append(
            ["alpha", number(plan.alpha_tokens), "A prefill node's read queue counts as short up to this."]
        )
    if shape.is_disaggregated:
        rows.append(
            ["beta", number(plan.beta_tokens), "A prefill engine takes requests until it has this much work."]
        )
    if "colocated" in shape.roles:
        beta_tokens = plan.colocated_beta_tokens or plan.beta_tokens
        rows.append(
            ["beta", number(beta_tokens), "A colocated engine with more prompt tokens to go is passed over."]
        )
    return table(["Threshold", NumericColumn("Tokens"), "Meaning"], rows)


def _read_rates_table(plan: PlanInForce) -> html.Div:
    rates = plan.read_bytes_per_s
    slowest_first = sorted(rates, key=lambda node: rates[node])
    rows = [
        [
            node,
            size(rates[node], "/s"),
            share(plan.read_share.get(node)),
            "avoided" if node in plan.avoid else "",
        ]
        for node in slowest_first[:MAX_NODES_SHOWN]
    ]
    columns: list[Column] = ["Node", NumericColumn("Usable bandwidth"), NumericColumn("Share of reads"), ""]
    return table(
        columns, rows, "Only a policy that steers, such as adaptive, measures each node's read rate."
    )


def _placement_panel(placement: EstimatedPlacement, shape: ClusterShape) -> Panel:
    if not placement.engines:
        return [indicator(reason, "bad") for reason in placement.reasons]
    route = " and ".join(f"{role} on {engine}" for role, engine in placement.engines.items())
    panel: Panel = [html.Strong(f"It would run {route}.")]
    if shape.has_read_paths:
        panel.append(row(split_bar(placement.read_tokens), split_legend(shape.roles)))
    return [*panel, bullets(placement.reasons)]


def _advice_panel(report: ScalingReport) -> Panel:
    columns: list[Column] = ["Pool", *map(NumericColumn, ["Instances", "Needed", "Advised"]), "Reason"]
    rows = [
        [role, number(advice.instances), number(advice.needed), number(advice.advised), advice.reason]
        for role, advice in report.pools.items()
    ]
    panel: Panel = [table(columns, rows)]
    if report.swap_from:
        panel.append(html.P(f"The {report.swap_from} pool has spare nodes, which can change their role."))
    if report.applying:
        sizes = " and ".join(f"{count} {role}" for role, count in report.applying.nodes.items())
        panel.append(
            html.P(f"The cluster will have {sizes} nodes by {format_time(report.applying.done_at)}.")
        )
    return [
        *panel,
        html.Small("A change is advised once the need has lasted, in steps of at most a quarter of a pool."),
        html.Details([html.Summary("What the advice assumes"), bullets(report.assumptions)]),
    ]


@action(
    "preview-placement",
    cluster_name=CLUSTER_NAME,
    prompt=State("prompt", "value"),
    cached=State("cached", "value"),
)
def preview_placement(actor: Actor, _target: str, cluster_name: str, prompt: str, cached: str) -> None:
    prompt_tokens = parse_number("the prompt tokens", prompt, 1, MAX_PROMPT_TOKENS)
    cached_tokens = parse_number("the cached tokens", cached, 0, prompt_tokens)
    navigate(f"/clusters/{cluster_name}/scheduler?prompt={prompt_tokens:.0f}&cached={cached_tokens:.0f}")


@action("apply-advice", cluster_name=CLUSTER_NAME)
def apply_advice(actor: Actor, _target: str, cluster_name: str) -> str:
    resize = scaling.apply(actor, cluster_name).applying
    assert resize
    return f"The resized pools will be in service at {format_time(resize.done_at)}."
