"""A command imports only what it needs, since imports are most of the time of a short run."""

import subprocess
import sys

from tests.support import TURNS

LIST_MODULES = """
import sys
from controlplane.cli.main import app

app(standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""
NOT_FOR_A_REPLAY = {
    "asyncio",
    "controlplane.cli.server",
    "django",
    "httpx",
    "jinja2",
    "plotly",
    "pydantic_settings",
    "rich",
    "scipy",
    "simpy",
    "twin.reporting",
}


def test_a_replay_to_json_imports_no_server_and_no_report(tmp_path):
    trace = tmp_path / "turns.csv"
    trace.write_text(TURNS)
    arguments = ["simulate", "paper-27b", "--json", "--trace", trace]
    run = subprocess.run([sys.executable, "-c", LIST_MODULES, *arguments], capture_output=True, text=True)
    modules = set(run.stderr.split())
    assert "twin.simulator.run" in modules, run.stderr
    assert not modules & NOT_FOR_A_REPLAY
