"""These tests install Twinpath outside the checkout, as users do. They need a package index."""

import json
import os
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest

from benchmarks.stack import eventually
from tests.support import ROOT, program


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options)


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


def test_an_installed_twinpath_runs_and_simulates(uv, wheel, stack, page):
    venv = stack.folder / "venv"
    run(uv, "venv", "-q", "--python", sys.executable, venv)
    run(uv, "pip", "install", "-q", "--python", venv, wheel, cwd=stack.folder)
    stack.environment["PATH"] = str(venv / "bin")

    result = json.loads(stack.output("simulate", "paper-27b", "--set", "workload.agents=4", "--json"))
    assert result["requests"]["completed"] > 0
    stack.start_web("up", "twinpath", "up")
    page.goto(stack.login_link())
    eventually(lambda: "steered" in page.inner_text("body"))


def test_the_agents_own_dependencies_are_enough(uv, repository, stack, embedded, exporter):
    venv = stack.folder / "venv"
    environment = os.environ | {"UV_PROJECT_ENVIRONMENT": str(venv), "UV_PYTHON": sys.executable}
    run(uv, "sync", "-q", "--frozen", "--only-group", "agent", cwd=repository, env=environment)
    run(uv, "pip", "install", "-q", "--python", venv, "--no-deps", ".", cwd=repository)
    options = ["--server", embedded.urls[0], "--cluster", "c", "--engine", exporter("").url]
    stack.start("agent", venv / "bin/twinpath-agent", "run", *options, TWINPATH_TOKEN=embedded.token("agent"))

    api = embedded.client(embedded.token("viewer"))
    assert eventually(lambda: api.get("clusters/c/status").json().get("nodes"))
    assert "--once" in run(venv / "bin/twinpath-agent", "prometheus", "--help").stdout
    assert json.loads(run(venv / "bin/twinpath-agent", "sample", "--json").stdout)["nics"]
