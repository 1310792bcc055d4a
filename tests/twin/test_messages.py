"""A refusal is in our own words and names what the user typed, and a long command says how far it is."""

import re
import time

import pytest
from typer.core import TyperGroup
from typer.main import get_command
from typer.testing import CliRunner

from controlplane.cli.flags import FLAG_OF_KEY
from controlplane.cli.local_size import check_size
from controlplane.cli.main import app
from controlplane.cli.output import progress_bar
from tests.support import TURNS, scenario_of
from twin.errors import InputError, labelled, validated
from twin.specs.sample import Sample
from twin.specs.simulation_request import SimulationRequest

PLAN = "plan paper-27b --gpus 16"
WHATIF = "whatif run paper-27b"
PYDANTICS_WORDS = re.compile(r"should (be|have|match)|Value error|Field required|\.\d+\.|\[key\]|\^")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{PLAN} --hardware hgx-h200=abc", "the price in --hardware: must be a number (got 'abc')"),
        (f"{PLAN} --hardware hgx-h200=0", "the price in --hardware: must be greater than 0"),
        (f"{PLAN} --hardware hgx-h200=1 --hardware hgx-h800", "error: give a price for every kind"),
        (f"{PLAN} --mtp 0 --mtp 1 --mtp 2 --mtp 3 --mtp 4", "--mtp: has too many values; give at most 4"),
        (f"{PLAN} --precision fp7", "--precision: must be 'bf16', 'fp8'"),
        (f"{PLAN} --headroom x", "'--headroom': must be a number"),
        ("plan paper-27b --gpus 9999", "--gpus: must be at most 2,048 (got 9999)"),
        (f"{WHATIF} --vary a/b=1", "--vary, a/b: Write a dotted key"),
        (f"{WHATIF} --fault {{}}", "--fault, kind: must be given"),
        (f"{WHATIF} --set workload.agents=1.5", "workload.agents: must be a whole number"),
        (f"{WHATIF} --set workload.agents=1000000 --seeds 2", "million requests, which takes a core"),
        ("whatif run paper-660b --set cluster.decode.ep=1", "HBM"),
        ("whatif run --cluster a/b", "--cluster: Use up to 63 letters"),
        ("calibrate --points points.csv --hours 2", "--hours chooses telemetry"),
        ("simulat", "Did you mean 'simulate'"),
        ("up --port 0", "'--port': must be at least 1"),
        ("token create a --role x", "'--role': 'x' is not one of"),
    ],
)
def test_a_refusal_names_the_flag_in_plain_words(line, message):
    result = CliRunner().invoke(app, line.split(), env={"COLUMNS": "200"})
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not PYDANTICS_WORDS.search(result.stderr)


def flags_of(command):
    own = {flag for parameter in command.params for flag in parameter.opts}
    if not isinstance(command, TyperGroup):
        return own
    return own.union(*(flags_of(command.get_command(None, name)) for name in command.list_commands(None)))


def test_every_flag_that_a_refusal_may_name_exists():
    named = {flag for label in FLAG_OF_KEY.values() for flag in re.findall(r"--[\w-]+", label)}
    assert named - flags_of(get_command(app)) == set()


def refusal_of(spec, data, labels):
    with pytest.raises(InputError) as caught, labelled(labels):
        validated(spec, data, "source")
    return str(caught.value)


def test_a_form_names_its_own_fields_and_other_keys_keep_their_place():
    request = {
        "scenario": "paper-27b",
        "seeds": 0,
        "plan": {"offers": [{"hardware": "hgx-h200", "gpu_hour": ""}]},
    }
    price = {"plan.offers.gpu_hour": "Price"}
    assert refusal_of(SimulationRequest, request, price | {"seeds": "Seeds"}) == (
        "Seeds: must be at least 1 (got 0); Price: must be a number (got '')"
    )
    assert refusal_of(SimulationRequest, request, price).startswith("source: seeds: must be at least 1")


def test_no_pattern_and_no_name_of_a_type_is_shown():
    sample = {"boot_id": "b", "sequence": 1, "taken_at": 1, "interval_s": 1}
    message = refusal_of(Sample, sample | {"collectors": {"c": {"state": "failed", "detail": "\0"}}}, {})
    assert "detail: has a character or a form that is not allowed" in message
    assert refusal_of(SimulationRequest, {"scenario": 3}, {}) == (
        "source: scenario: must be text, or a mapping of keys to values (got 3)"
    )


def test_an_enormous_run_is_warned_of_and_can_be_forced(capsys, write):
    check_size([scenario_of()], may_refuse=True)
    assert capsys.readouterr().err == ""
    long_trace = scenario_of(trace=write("t.csv", TURNS + "a,9,1,0,\n" * 999_999))
    with pytest.raises(InputError, match=r"about 256 million requests.*--force"):
        check_size([long_trace] * 256, may_refuse=True)
    check_size([long_trace] * 256)
    assert "Warning: this simulates about 256 million requests" in capsys.readouterr().err


@pytest.mark.parametrize(("duration_s", "lines"), [(3, range(1)), (180, range(9, 12)), (3600, range(55, 66))])
def test_a_log_gets_a_few_lines_of_progress_and_standard_output_none(monkeypatch, capsys, duration_s, lines):
    share = 0
    monkeypatch.setattr(time, "monotonic", lambda: share * duration_s)
    with progress_bar("planning") as progress:
        for step in range(1000):
            share = step / 1000
            progress(share)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert len(re.findall(r"^planning: \d+% after [\d,]+ s$", printed.err, re.MULTILINE)) in lines
