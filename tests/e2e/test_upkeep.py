"""These tests run backups, upgrades and manifests through the command line, on both databases."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest
import yaml

from benchmarks.stack import eventually
from tests.e2e.wire import agent_socket, report, sample
from tests.support import program

MANIFEST = "version: 1\nclusters:\n- {name: c, preset: paper-27b, policy: {preset: stock}}\n"


@pytest.fixture(params=["sqlite", "postgresql"])
def elsewhere(request, stack):
    """Give `stack` a database, and return the environment of a second one that is empty."""
    if request.param == "sqlite":
        return {"TWINPATH_HOME": str(stack.folder / "second")}
    program("initdb")
    program("redis-server")
    stack.start_stores()
    stack.output("migrate")
    stack.sql("CREATE DATABASE second")
    return {"DATABASE_URL": stack.environment["DATABASE_URL"].removesuffix("postgres") + "second"}


def contents(environment):
    """Return every row of the tables that the passing of time does not change."""
    tables = dict.fromkeys(["clusters_node", "policies_revision", "access_token", "access_auditentry"], "*")
    # A rollup's digest only keys a cache, and a row from an older schema has none.
    tables["telemetry_rollup"] = "id, cluster_id, width_s, start, covered, tally"
    url = environment.get("DATABASE_URL")
    home = environment["TWINPATH_HOME"]
    with closing(psycopg.connect(url) if url else sqlite3.connect(f"{home}/twinpath.sqlite3")) as db:
        return {
            table: db.execute(f"SELECT {columns} FROM {table} ORDER BY id").fetchall()
            for table, columns in tables.items()
        }


def test_a_backup_of_a_running_control_plane_restores_and_upgrades_whole(stack, elsewhere, write):
    stack.output("apply", "-f", write("fleet.yaml", MANIFEST))
    stack.start_web("up", "twinpath", "up", "--no-demo")
    api = stack.client(stack.token("viewer"))
    with agent_socket(stack, stack.token("agent"), "c") as socket:
        report(socket, sample(1))
    eventually(lambda: api.get("clusters/c/telemetry").json()["points"])
    before = contents(stack.environment)
    assert all(before.values())

    stack.output("backup", "now.backup")
    assert "not empty" in stack.run("restore", "now.backup").stderr
    stack.processes["up"].kill()
    migrate = [sys.executable, "-m", "django", "migrate", "--settings=controlplane.settings", "--skip-checks"]
    for older in ("clusters", "0001"), ("telemetry", "0001"), ("alerts", "zero"), ("tokens", "zero"):
        subprocess.run([*migrate, *older], env=stack.environment, check=True, capture_output=True)
    stack.output("backup", "older.backup")
    assert "is not a " in stack.run("restore", write("other.backup", "SQLite format 3"), **elsewhere).stderr
    stack.output("restore", "older.backup", **elsewhere)
    assert contents(stack.environment | elsewhere) == before
    assert "preset: stock" in stack.output("export", **elsewhere)


def test_what_is_exported_applies_with_no_change(embedded, write):
    remote = {"TWINPATH_SERVER": embedded.urls[0], "TWINPATH_TOKEN": embedded.token("operator")}
    path = write("fleet.yaml", MANIFEST)
    assert "dry run" in embedded.output("apply", "-f", path, "--dry-run", **remote)
    assert yaml.safe_load(embedded.output("export", **remote))["clusters"] == []
    embedded.output("apply", "-f", path, **remote)
    exported = embedded.output("export", **remote)
    assert embedded.output("apply", "-f", write("exported.yaml", exported), **remote) == "c: unchanged"
    assert embedded.output("export") == exported


@pytest.mark.parametrize("missing", ["TWINPATH_SECRET_KEY", "TWINPATH_ALLOWED_HOSTS"])
def test_production_refuses_to_start_without(stack, missing):
    given = {"TWINPATH_SECRET_KEY": "k" * 40, "TWINPATH_ALLOWED_HOSTS": "127.0.0.1", missing: ""}
    stores = {"DATABASE_URL": "postgresql://127.0.0.1:1/none", "REDIS_URL": "redis://127.0.0.1:1"}
    result = stack.run("serve", "web", **given, **stores)
    assert result.returncode == 2
    assert missing in result.stderr
