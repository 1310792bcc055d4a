"""The page that starts a what-if, and lists the earlier ones."""

from typing import Any

from dash import html

from controlplane.access.actors import Actor
from dashboard.actions import action, action_button
from dashboard.drafts import FormPart, FormValues, text_of
from dashboard.forms import (
    checklist,
    described_checklist,
    field,
    non_blank_lines,
    parse_whole_number,
    text_area,
    text_input,
)
from dashboard.query import Query
from dashboard.run_list import list_button, run_list
from dashboard.starting_point import submit
from dashboard.starting_point.fields import POLICY_LINES
from dashboard.starting_point.form import LOAD_LABEL, FormKind, form_page, keys_area, read_load
from dashboard.starting_point.reading import StartingPoint
from dashboard.starting_point.refill import form_values, one_line
from dashboard.starting_point.settings import require_not_varied
from dashboard.starting_point.summary import misfit
from dashboard.widgets import card, grid, heading
from twin.errors import InputError
from twin.io.text import parse_setting, parse_text
from twin.specs.simulation_request import SimulationRequest

EXAMPLE_FAULT = "{kind: flush, at_s: 60}"
EXAMPLE_SWEEP = "cluster.kv_dtype=bf16,fp8"
POLICIES_LABEL = "Compare policies"
LABELS = {"vary": "Sweep", "faults": "Faults", "seeds": "Seeds", "load": LOAD_LABEL}
DEFAULTS = {"baseline": ["yes"], "seeds": "1"}
OWN = FormPart(["policies", "sweep", "faults", "seeds", "capacity", "baseline"])


def layout(actor: Actor, query: Query) -> list[Any]:
    title = heading("What-if", list_button(actor), lead="Try a change in the twin before you make it.")
    runs = run_list(actor, query, "Runs", "/whatif")
    if not actor.may("operator"):
        return [title, runs]
    values = form_values(actor, query, DEFAULTS, _values_of)
    controls = [
        checklist("baseline", {"yes": "Also run the starting point, unchanged"}, values["baseline"]),
        action_button("Start", "start-whatif", primary=True),
    ]
    form = form_page(actor, FormKind.WHAT_IF, values, [_comparison_card(values)], controls)
    return [title, form, runs]


def _comparison_card(values: FormValues) -> html.Section:
    capacity = {"yes": "Find the highest load that meets the SLO"}
    return card(
        "Compare and stress",
        field(POLICIES_LABEL, described_checklist("policies", POLICY_LINES, values.get("policies", []))),
        field(
            LABELS["vary"],
            keys_area("sweep", values, EXAMPLE_SWEEP),
            "Write one KEY=A,B on each line, and type any word to see the keys. Every combination runs, and "
            "two keys give a heat map. Try load=1,2,4 or cluster=h200-colocated,h200-disaggregated.",
        ),
        field(
            LABELS["faults"],
            text_area("faults", values.get("faults") or "", rows=2, placeholder=EXAMPLE_FAULT),
            "Write one fault on each line. The kinds are nic, node, store, flush and burst. "
            "A node is named after its pool, as in {kind: node, node: colocated-0, at_s: 60, for_s: 30}.",
        ),
        grid(
            field(
                LABELS["seeds"], text_input("seeds", values["seeds"]), "Two or more give each figure a range."
            ),
            field("Capacity", checklist("capacity", capacity, values.get("capacity", []))),
        ),
        note="Optional.",
    )


@action("start-whatif", values=submit.STATES | OWN.states)
def start(actor: Actor, target: str, values: FormValues) -> None:
    submit.start(actor, values, _request_keys, LABELS)


def _request_keys(values: FormValues, point: StartingPoint) -> dict[str, Any]:
    vary: dict[str, list[Any]] = {}
    label_by_key = {}
    if values["policies"]:
        vary["policy"] = values["policies"]
        label_by_key["policy"] = POLICIES_LABEL
    for line in non_blank_lines(LABELS["vary"], values["sweep"]):
        key, swept = parse_setting(line, LABELS["vary"], many=True)
        if label_by_key.get(key) == POLICIES_LABEL:
            raise InputError(f"{POLICIES_LABEL} and Sweep both list policies; leave them out of one")
        vary.setdefault(key, []).extend(swept)
        label_by_key[key] = LABELS["vary"]
    require_not_varied(point.settings, label_by_key)
    if not vary and (reason := misfit(point.scenario)):
        raise InputError(reason)  # Only the baseline would run, and the what-if would seem to be done.
    fault_lines = non_blank_lines(LABELS["faults"], values["faults"])
    return {
        "vary": vary,
        "load": read_load(values),
        "faults": [parse_text(line, LABELS["faults"]) for line in fault_lines],
        "seeds": parse_whole_number(LABELS["seeds"], text_of(values, "seeds") or "1"),
        "find_capacity": bool(values["capacity"]),
        "baseline": bool(values["baseline"]),
    }


def _values_of(request: SimulationRequest) -> FormValues:
    swept = dict(request.vary)
    are_ticked = all(isinstance(each, str) and each in POLICY_LINES for each in swept.get("policy", []))
    policies = swept.pop("policy", []) if are_ticked else []
    faults = [fault.model_dump(mode="json", exclude_none=True) for fault in request.faults]
    return {
        "policies": policies,
        "sweep": "\n".join(f"{key}={','.join(map(one_line, each))}" for key, each in swept.items()),
        "faults": "\n".join(map(one_line, faults)),
        "seeds": str(request.seeds),
        "capacity": ["yes"] if request.find_capacity else [],
        "baseline": ["yes"] if request.baseline else [],
    }
