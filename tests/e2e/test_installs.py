"""These tests install Twinpath outside the checkout, as users do. They need a package index."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from benchmarks.stack import eventually
from dashboard.cluster import agent_setup
from tests.support import ROOT, program

INSTALLING = (ROOT / "README.md").read_text().partition("## Installing")[2].partition("\n## ")[0]
INSTALL_ALL, _INSTALL_COMPILED, INSTALL_AGENT = re.findall(r"```shell\n(.*?)\n```", INSTALLING, re.DOTALL)


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options)


def run_script(script, uv, folder, **environment):
    environment |= {"PATH": f"{Path(uv).parent}:{os.environ['PATH']}", "UV_PYTHON": sys.executable}
    run("sh", "-ec", script, cwd=folder, env=os.environ | environment)


@pytest.fixture(scope="module")
def uv():
    return program(str(ROOT / ".tools/uv/bin/uv"), "uv")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Return a git repository that holds the working tree as one commit."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    git = program("git")
    for name in run(git, "ls-files", "-co", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in ["init", "-q"], ["add", "."], [*author, "commit", "-qm", "test"]:
        run(git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(uv, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(uv, "build", "-q", "--wheel", "--out-dir", folder, cwd=repository)
    return next(folder.glob("*.whl"))


def test_an_install_from_git_has_every_file_of_the_wheel(uv, repository, wheel, tmp_path):
    install = [uv, "pip", "install", "-q", "--python", sys.executable, "--no-deps", "--target", tmp_path]
    run(*install, f"git+{repository.as_uri()}", cwd=tmp_path)
    with ZipFile(wheel) as built:
        files = {name: built.read(name) for name in built.namelist() if not name.endswith(("/", "/RECORD"))}
    assert "controlplane/asgi.py" in files
    assert files == {name: (tmp_path / name).read_bytes() for name in files}


def test_an_installed_twinpath_runs_and_simulates(uv, repository, stack, page):
    commands = stack.folder / "bin"
    folders = {"UV_TOOL_DIR": str(stack.folder / "tools"), "UV_TOOL_BIN_DIR": str(commands)}
    run_script(INSTALL_ALL, uv, repository, **folders)
    assert sorted(path.name for path in commands.iterdir()) == ["twinpath", "twinpath-agent"]
    stack.environment["PATH"] = str(commands)

    result = json.loads(stack.output("simulate", "paper-27b", "--set", "workload.agents=4", "--json"))
    assert result["requests"]["completed"] > 0
    stack.start_web("up", "twinpath", "up")
    page.goto(stack.login_link())
    eventually(lambda: "steered" in page.inner_text("body"))


def test_the_agents_own_dependencies_are_enough(uv, repository, stack, embedded, exporter):
    venv = stack.folder / "venv"
    script = INSTALL_AGENT.replace("/opt/twinpath", str(venv)).replace("/usr/local/bin", str(stack.folder))
    run_script(script, uv, repository)
    assert not list(venv.glob("lib/*/site-packages/django"))
    agent = stack.folder / "twinpath-agent"
    options = ["--server", embedded.urls[0], "--cluster", "c", "--engine", exporter("").url]
    stack.start("agent", agent, "run", *options, TWINPATH_TOKEN=embedded.token("agent"))

    api = embedded.client(embedded.token("viewer"))
    assert eventually(lambda: api.get("clusters/c/status").json().get("nodes"))
    assert run(agent, "--version").stdout.startswith("Twinpath's agent 0.")
    assert "--once" in run(agent, "prometheus", "--help").stdout
    assert json.loads(run(agent, "sample", "--json").stdout)["nics"]


def test_the_readme_the_dashboard_and_the_unit_agree():
    assert agent_setup.INSTALL_AGENT == INSTALL_AGENT
    [started] = re.findall(
        r"^ExecStart=(\S+)", (ROOT / "deploy/twinpath-agent.service").read_text(), re.MULTILINE
    )
    assert started in INSTALL_AGENT.split()


def test_an_install_over_openai_agents_says_what_it_broke(uv, wheel, tmp_path):
    for package in "openai-agents", wheel:
        run(
            uv, "pip", "install", "-q", "--python", sys.executable, "--no-deps", "--target", tmp_path, package
        )
    command = [sys.executable, "-S", "-c", "from agents import Agent"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Twinpath has overwritten a file of openai-agents" in result.stderr
