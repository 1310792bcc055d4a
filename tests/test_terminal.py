"""Users' and servers' text reaches a terminal or a log only as text."""

import json
import logging
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from agents.cli import app as agent_app
from agents.cli.printing import show_reading
from controlplane.cli import whatif
from controlplane.cli.main import app
from controlplane.cli.output import print_json, progress_bar
from controlplane.cli.tables import show_table
from twin.io.terminal import PrintableFormatter, printable
from twin.reporting.text_table import TextTable
from twin.specs.sample import CollectorHealth, NodeSample, Sample

HOSTILE = "a\nb\t\x1b[2J\x9b\u202e[/bold]"
SPELT_OUT = r"a\nb\t\x1b[2J\x9b\u202e[/bold]"


def is_harmless(output):
    return output.replace("\n", "").isprintable()


def test_ordinary_text_is_unchanged():
    text = "Größe 日本語 👩\u200d💻 C:\\new 1\u00a0000 [bold]"
    assert printable(text) == text


def test_a_run_is_one_line_of_the_list_whatever_its_name(monkeypatch):
    run = SimpleNamespace(id=7, kind="whatif", state="done", progress=1, name=HOSTILE)
    server = SimpleNamespace(get=lambda *_: SimpleNamespace(items=[run]))
    monkeypatch.setattr(whatif, "connect", lambda _: server)
    assert CliRunner().invoke(app, ["whatif", "list"]).stdout == f"7\twhatif\tdone\t100%\t{SPELT_OUT}\n"


@pytest.mark.parametrize(
    ("program", "arguments"), [(app, ["simulate", HOSTILE]), (agent_app, ["sample", "--sysfs", HOSTILE])]
)
def test_an_error_is_one_line(program, arguments):
    result = CliRunner().invoke(program, arguments)
    assert result.exit_code == 2
    [line] = result.stderr.splitlines()
    assert SPELT_OUT in line


def test_tables_titles_and_notes_hold_only_text(capsys):
    show_table(HOSTILE, TextTable(["", "\x1b[2J"], [["\x1b[2J", "1.5\n(1 to 2)"]]), [HOSTILE])
    output = capsys.readouterr().out
    assert is_harmless(output)
    assert output.count(SPELT_OUT) == 2
    assert output.count(r"\x1b[2J") == 4
    assert "(1 to 2)" in [line.strip() for line in output.splitlines()]


def test_what_a_collector_was_told_is_only_text(capsys):
    node = NodeSample(name="n", collectors={"dcgm": CollectorHealth(state="failed", detail=HOSTILE)})
    show_reading(Sample(boot_id="b", sequence=1, taken_at=0, interval_s=1, nodes=[node]))
    assert SPELT_OUT in capsys.readouterr().out


def test_json_is_harmless_and_means_the_same(capsys):
    print_json({"name": HOSTILE})
    output = capsys.readouterr().out
    assert is_harmless(output)
    assert json.loads(output) == {"name": HOSTILE}


def test_the_label_of_a_progress_bar_is_not_markup(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bar(HOSTILE) as progress:
        progress(0.5)
    assert SPELT_OUT in capsys.readouterr().err


def test_a_message_cannot_forge_a_line_of_the_log():
    fault = (ValueError, ValueError("\x1b[2J"), None)
    record = logging.LogRecord("agent", logging.ERROR, "", 0, "refused: %s", (HOSTILE,), fault)
    lines = PrintableFormatter().format(record).splitlines()
    assert lines == [f"refused: {SPELT_OUT}", r"ValueError: \x1b[2J"]
