"""The manual's commands run, and its links lead somewhere.

The commands run in a network namespace, so that they can have the ports that the manual shows.
"""

import re
import shlex
import sys

import pytest
from typer.main import get_command

import agents.cli
import controlplane.cli.main
from benchmarks.stack import Stack, eventually
from tests.support import ROOT, Namespace

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PROGRAMS = {"twinpath": controlplane.cli.main.app, "twinpath-agent": agents.cli.app}
CSV_NAMES_BY_FIRST_COLUMN = {"trajectory": "turns.csv", "id": "points.csv"}


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[name].read_text(), re.DOTALL | re.MULTILINE)


def script_of(name):
    return "".join(blocks(name, "sh"))


def demo_option(name):
    return "--demo" if "demo" in script_of(name) else "--no-demo"


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


# Sorting puts together the pages that can share one control plane.
RUNS = sorted((demo_option(name), name) for name in PAGES if script_of(name))


@pytest.fixture(scope="module")
def host(request):
    with Stack() as stack:
        host = Namespace(stack)
        up = host.start("up", "twinpath", "up", request.param)
        eventually(lambda: "/login/" in up.log.read_text())
        yield host


@pytest.mark.parametrize(("host", "name"), RUNS, indirect=["host"], scope="module")
def test_a_pages_commands_run(host, name):
    """The files that the page shows are written first. A YAML block names its file in its first comment."""
    folder = host.stack.folder
    for text in blocks(name, "yaml"):
        file_name = re.match(r"# (\S+)", text).group(1)
        (folder / file_name).write_text(text)
    for text in blocks(name, "csv"):
        first_column, _, _ = text.partition(",")
        (folder / CSV_NAMES_BY_FIRST_COLUMN[first_column]).write_text(text)
    shell = host.start(name, "bash", "-exc", script_of(name) + "jobs -p | xargs -r kill; wait")
    assert shell.popen.wait(240) == 0, shell.log.read_text()[-3000:]


def test_the_python_runs(stack):
    [code] = blocks("simulating.md", "python")
    assert stack.start("python", sys.executable, "-c", code).popen.wait(120) == 0


def test_commands_that_need_other_hosts_name_real_options():
    text = "".join(block for name in PAGES for block in blocks(name, "shell")).replace("\\\n", " ")
    lines = re.findall(r"(?<!\S)(twinpath(?:-agent)?) (.*)", text)
    assert lines
    for program, line in lines:
        command = get_command(PROGRAMS[program])
        words = shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.get_command(None, words.pop(0))
        command.make_context(program, words)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[name].read_text()):
        target = PAGES[name].parent / (path or name)
        assert target.exists()
        if anchor:
            assert anchor in anchors_in(target)
