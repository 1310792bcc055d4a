"""A what-if's labels and notes say what its figures are of, and why an SLO is missed."""

import pytest

from twin.analysis.simulation_result import PointRun, ResultHeader, whatif_result
from twin.analysis.whatif import run_point
from twin.reporting.whatif_notes import whatif_notes
from twin.reporting.whatif_tables import point_label, whatif_table
from twin.specs.scenario import Scenario
from twin.units import per_second

POOL = {"nodes": 1, "hardware": "hgx-h200", "tp": 8}
CLUSTER = {"model": "qwen3-32b", "colocated": POOL, "storage": "none"}
HEADER = ResultHeader(name="test", state="done", version="0", input={}, assumptions=[], errors=[])


def whatif_of(workload, **more):
    scenario = Scenario.model_validate({"cluster": CLUSTER, "workload": workload, **more})
    outcome = run_point(scenario, search_capacity=False)
    run = PointRun(settings={}, seed=0, state="done", scenario={}, outcome=outcome)
    return whatif_result(HEADER, [run])


def trace_of(write, starts_s, input_tokens=1000, last_row=""):
    rows = "".join(f"{number},{input_tokens},5,0,{start_s},\n" for number, start_s in enumerate(starts_s))
    header = "trajectory,input_tokens,output_tokens,hit_tokens,start_s,think_time_s\n"
    return str(write("turns.csv", header + rows + last_row))


def overlap_notes_with(write, rollouts_s):
    """People arrive for 200 s, so they are measured from 100 s on. The last of them returns much later."""
    people = trace_of(write, range(0, 201, 5), last_row="40,1000,5,0,,5000\n")
    rollouts = {"name": "rollouts", "preset": "agent-32k", "agents": 2, "duration_s": rollouts_s}
    whatif = whatif_of({"classes": [{"name": "people", "trace": people}, rollouts]})
    end_s = whatif.runs[0].result.classes["rollouts"].jct_s
    return end_s, [note for note in whatif_notes(whatif) if "duration_s" in note]


def test_a_class_that_ends_in_the_warm_up_is_said_to_show_nothing(write):
    _, [note] = overlap_notes_with(write, rollouts_s=60)
    assert "people are measured from 100 s to 200 s, when rollouts is no longer at work" in note
    assert "duration_s of 200 or more" in note


def test_a_class_that_ends_within_the_measured_time_has_its_share_given(write):
    end_s, [note] = overlap_notes_with(write, rollouts_s=130)
    assert 130 <= end_s < 150
    assert f"rollouts is at work for only {end_s - 100:.0f}% of that time" in note


def test_classes_that_overlap_while_measured_get_no_note_despite_a_long_tail(write):
    assert overlap_notes_with(write, rollouts_s=200)[1] == []


@pytest.mark.parametrize(("gap_s", "outcome"), [(0.01, "missed: the backlog grows"), (10, "met")])
def test_a_miss_with_latencies_within_their_limits_names_the_backlog(write, gap_s, outcome):
    starts_s = [*range(0, 300, 10), *(300 + gap_s * number for number in range(10)), 400]
    workload = {"trace": trace_of(write, starts_s, input_tokens=30_000)}
    whatif = whatif_of(workload, slo={"ttft_s": 5, "tpot_s": 10})
    assert whatif.rows[0].mean("ttft_mean_s") < 5
    assert outcome in whatif_table(whatif).rows[0]
    assert any("The backlog grows" in note for note in whatif_notes(whatif)) == (outcome != "met")


def test_a_point_is_called_unchanged_only_where_an_empty_mapping_adds_nothing():
    assert point_label({"cluster.storage": {}}) == "storage={}"
    assert point_label({"cluster": {}}) == "cluster unchanged"


def test_a_long_value_is_whole_in_its_label():
    pool = {"nodes": 1, "hardware": "hgx-h200", "tp": 4, "ep": 4}
    label = point_label({"cluster": {"colocated": None, "prefill": pool, "decode": pool}})
    assert label.endswith("decode: {nodes: 1, hardware: hgx-h200, tp: 4, ep: 4}}")


@pytest.mark.parametrize(
    ("rate", "text"),
    [(0.0312, "0.031"), (0.0004, "0.00040"), (1234.56, "1,234.6"), (0, "0.0"), (None, "-")],
)
def test_a_small_rate_shows_its_digits(rate, text):
    assert per_second(rate) == text


def test_the_measured_time_is_given_and_a_mean_that_rests_on_one_request_is_flagged(write):
    def notes_with(last_row):
        trace = trace_of(write, range(0, 201, 10), last_row=last_row)
        rollouts = {"name": "rollouts", "preset": "agent-32k", "agents": 1, "duration_s": 20}
        workload = {"classes": [{"name": "people", "trace": trace}, rollouts]}
        return " ".join(whatif_notes(whatif_of(workload, slo={"ttft_s": 0.1})))

    even = notes_with("")
    assert "latencies of people are measured from 100 s to 200 s" in even
    assert "a few slow requests" not in even
    assert "a few slow requests among the 11 that were measured" in notes_with("x,30000,5,0,115,\n")
