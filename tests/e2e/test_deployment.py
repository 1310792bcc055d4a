"""These tests run the deployment files' own commands as processes. No image is built."""

import os
import re
import shlex
import subprocess

import pytest
import yaml
from typer.main import get_command

from agents.cli import app
from benchmarks.stack import eventually
from tests.support import ROOT, program

DOT_ENV = {
    "POSTGRES_PASSWORD": "p",
    "TWINPATH_SECRET_KEY": "k" * 40,
    "TWINPATH_ALLOWED_HOSTS": "twin.example",
}


def compose_config(write, variables):
    dot_env = write(".env", "".join(f"{name}={value}\n" for name, value in variables.items()))
    command = [program("docker-compose"), "--env-file", dot_env, "--profile", "demo", "config"]
    return subprocess.run(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)


@pytest.mark.parametrize("missing", DOT_ENV)
def test_compose_has_no_secret_of_its_own(write, missing):
    result = compose_config(write, DOT_ENV | {missing: ""})
    assert result.returncode
    assert "set it in .env" in result.stderr


def test_the_commands_of_compose_run_the_demo_and_pass_its_health_checks(stack, write):
    services = yaml.safe_load(compose_config(write, DOT_ENV).stdout)["services"]
    program("initdb")
    program("redis-server")
    stack.start_stores()
    stores = {key: stack.environment[key] for key in ("DATABASE_URL", "REDIS_URL")}
    stack.environment |= services["web"]["environment"] | stores

    stack.output(*services["migrate"]["command"][1:])
    stack.start_web("web", *(word.replace("0.0.0.0", "127.0.0.1") for word in services["web"]["command"]))
    for name in "ticks", "worker", "clock", "demo":
        command = [word.replace("http://web:8000", stack.urls[0]) for word in services[name]["command"]]
        stack.start(name, *command, TWINPATH_HEARTBEAT=f"{name}.beat")

    def healthy(name):
        test = services[name]["healthcheck"]["test"]
        line = (test if isinstance(test, str) else test[-1]).replace("$$", "$")
        environment = stack.environment | {"TWINPATH_HEARTBEAT": f"{name}.beat"}
        line = line.replace("http://127.0.0.1:8000", stack.urls[0])
        return not subprocess.run(line, shell=True, env=environment, cwd=stack.folder).returncode

    api = stack.client(stack.token("viewer"))
    eventually(lambda: any(api.get("clusters/demo/status").json().get("followers", {}).values()))
    eventually(lambda: all(map(healthy, ["web", "ticks", "worker", "clock"])))


def test_the_agent_takes_the_arguments_of_the_unit():
    unit = (ROOT / "deploy/twinpath-agent.service").read_text()
    _program, name, *arguments = shlex.split(re.search(r"^ExecStart=(.*)", unit, re.MULTILINE)[1])
    assert get_command(app).commands[name].make_context(name, arguments).params
