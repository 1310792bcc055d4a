"""These tests fill the database's disk, damage it, make it read-only, and freeze PostgreSQL and Redis."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
import psycopg
import pytest
from websockets.exceptions import ConnectionClosed

from benchmarks.stack import API_TIMEOUT_S, Stack, eventually, http_get
from controlplane.home import stored_secret_key
from controlplane.outages.causes import Outage, outage_of
from tests.e2e.small_disk import SmallDisk
from tests.e2e.wire import agent_socket, report, sample
from tests.support import program

FULL = "the database's disk is full"
NO_ANSWER = "the database does not answer"
NO_DATA_SERIES = {"twinpath_database_up": 0, "twinpath_database_writable": 0}
LARGE_MANIFEST = (
    "version: 1\nclusters:\n- {name: large, preset: paper-660b, cluster: {decode: {nodes: 200}}}\n"
)
numbers = count(1)


class ControlPlane:
    """This is a running control plane with the cluster `c`, whose database is on a small disk."""

    def __init__(self, stack, disk):
        self.stack = stack
        self.disk = disk
        self.api = stack.client(stack.token("admin"))
        self.api.post("clusters", json={"name": "c", "preset": "paper-27b"}).raise_for_status()
        self.agent_token = self.api.post("tokens", json={"name": "a", "role": "agent"}).json()["token"]

    def get(self, path, **headers):
        headers |= {"Authorization": self.api.headers["Authorization"]}
        return http_get(self.stack.urls[0] + path, headers=headers, timeout=API_TIMEOUT_S)

    def own_series(self):
        """Return the series of /metrics that have no labels."""
        lines = self.get("/metrics").raise_for_status().text.splitlines()
        pairs = [line.split() for line in lines if "#" not in line and "{" not in line]
        return {name: float(value) for name, value in pairs}

    def refused_write(self):
        """Write until that is refused. A page of the database that exists may have room for a few rows."""

        def refusal():
            reply = self.api.post("clusters", json={"name": f"c{next(numbers)}", "preset": "paper-660b"})
            return None if reply.is_success else reply

        reply = eventually(refusal)
        assert reply.status_code == 503
        return reply.json()["detail"]

    def closed_socket(self):
        """Send samples until the socket is closed, and return the reason that the agent is given."""
        with (
            pytest.raises(ConnectionClosed) as closed,
            agent_socket(self.stack, self.agent_token, "c") as socket,
        ):
            eventually(lambda: report(socket, sample(next(numbers)))["type"] != "stored")
        assert closed.value.rcvd.code == 1013
        return closed.value.rcvd.reason

    def wait_until_well(self):
        """Wait until a write succeeds, and a new sample has gone through a tick."""
        self.stack.wait_until_ready()
        eventually(lambda: self.api.put("clusters/c/policy", json={"beta_s": next(numbers)}).is_success)
        assert self.own_series()["twinpath_database_writable"] == 1
        node = f"node-{next(numbers)}"

        def is_shown():
            # A socket's first query may find its connection to the database dead. An agent then tries again.
            with suppress(ConnectionClosed), agent_socket(self.stack, self.agent_token, "c") as socket:
                assert report(socket, sample(next(numbers), node))["type"] == "stored"
            return node in self.api.get("clusters/c/status").text

        eventually(is_shown)

    def check_a_full_disk(self, write):
        stack = self.stack
        stack.output("backup", self.disk.path / "earlier")
        earlier = (self.disk.outside / "earlier").read_bytes()
        self.disk.fill()

        ready = self.get("/readyz")
        assert ready.status_code == 503
        assert FULL in ready.json()["detail"]
        assert (
            self.own_series().items() >= {"twinpath_database_up": 1, "twinpath_database_writable": 0}.items()
        )
        assert FULL in self.refused_write()
        assert FULL in self.closed_socket()
        assert_refused(stack.run("apply", "-f", write("large.yaml", LARGE_MANIFEST)), FULL)

        assert_refused(stack.run("backup", self.disk.path / "later"), "later: its disk is full")
        assert {path.name for path in self.disk.outside.iterdir()} == {"data", "earlier", "filler"}
        assert (self.disk.outside / "earlier").read_bytes() == earlier

    def check_the_logs(self, cause):
        logs = [each.log.read_text() for name, each in self.stack.processes.items() if name != "postgres"]
        assert cause in "".join(logs)
        assert "Traceback" not in "".join(logs)


def assert_refused(result, cause):
    assert result.returncode == 2, result.stderr
    [line] = result.stderr.splitlines()
    assert cause in line


@pytest.fixture(scope="module")
def postgres():
    program("initdb")
    program("redis-server")
    with Stack() as stack:
        disk = SmallDisk(stack, size_mib=80)
        stack.start_stores()
        server = stack.processes["postgres"]
        server.popen.send_signal(signal.SIGINT)
        server.popen.wait()
        subprocess.run(["cp", "--archive", stack.folder / "postgres", disk.outside / "data"], check=True)
        server.command[server.command.index("-D") + 1] = str(disk.outside / "data")
        server.start()
        eventually(lambda: stack.sql("SELECT 1"))
        stack.output("migrate")
        stack.start("clock", "twinpath", "serve", "clock")
        stack.start("worker", "twinpath", "serve", "worker")
        stack.start_web("web", "twinpath", "serve", "web")
        plane = ControlPlane(stack, disk)
        plane.wait_until_well()
        yield plane


@contextmanager
def frozen(process):
    parent = psutil.Process(process.popen.pid)
    parent.suspend()
    family = [parent, *parent.children()]
    for member in family:
        member.suspend()
    try:
        yield
    finally:
        for member in family:
            member.resume()


def test_sqlite_on_a_full_disk_and_then_a_read_only_one(stack, write):
    disk = SmallDisk(stack, size_mib=16)
    stack.environment |= dict.fromkeys(["TWINPATH_HOME", "TMPDIR"], str(disk.path / "data"))
    up = stack.start_twinpath_up()
    plane = ControlPlane(stack, disk)
    link = eventually(lambda: up.log.read_text().partition(stack.urls[0])[2].strip())

    plane.api.post("traces", content=b"")  # Python chooses its folder for temporary files at the first use.
    plane.check_a_full_disk(write)
    page = plane.get(link, Accept="text/html")
    assert page.status_code == 503
    assert "disk is full" in page.text
    for upload in b"small", bytes(4 * 2**20):
        assert "the control plane's disk is full" in plane.api.post("traces", content=upload).json()["detail"]
    disk.make_room()
    plane.wait_until_well()
    assert plane.get(link).status_code == 302
    plane.check_the_logs(FULL)
    assert up.log.read_text().count(link) == 1

    up.popen.send_signal(signal.SIGHUP)
    up.popen.terminate()
    assert up.popen.wait(60) == 0
    plane.check_the_logs(FULL)
    stack.output("token", "list")  # The last process to close the database removes its log.
    disk.fill()
    assert_refused(stack.run("token", "list"), FULL)
    stack.output("backup", "from-a-full-disk")
    disk.make_room()
    disk.make_read_only()
    assert_refused(stack.run("token", "list"), "Read-only file system")
    stack.output("backup", "from-a-read-only-disk")
    assert (stack.folder / "from-a-read-only-disk").read_bytes() == (
        stack.folder / "from-a-full-disk"
    ).read_bytes()
    assert_refused(stack.run("backup", disk.path / "later"), "later: Read-only file system")


def test_postgresql_on_a_full_disk(postgres, write):
    postgres.check_a_full_disk(write)
    # PostgreSQL drops this cache whenever it vacuums its catalogs, and takes no new session until it has one.
    for cache in postgres.disk.outside.glob("data/**/pg_internal.init"):
        cache.unlink()
    postgres.disk.fill()
    with pytest.raises(psycopg.OperationalError) as refused:
        psycopg.connect(postgres.stack.environment["DATABASE_URL"])
    assert outage_of(refused.value) is Outage.DATABASE_FULL
    postgres.disk.make_room()
    postgres.wait_until_well()
    postgres.check_the_logs(FULL)


def test_postgresql_that_is_read_only(postgres):
    def set_read_only(value):
        postgres.stack.sql(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        postgres.stack.sql("SELECT pg_reload_conf()")

    set_read_only("on")
    eventually(lambda: "read-only" in postgres.get("/readyz").text)
    assert "read-only" in postgres.refused_write()
    assert postgres.api.get("clusters/c").is_success
    set_read_only("off")
    postgres.wait_until_well()
    postgres.check_the_logs("read-only")


def test_everything_answers_while_postgresql_is_frozen(postgres):
    web = psutil.Process(postgres.stack.processes["web"].popen.pid)
    threads_before = web.num_threads()
    with frozen(postgres.stack.processes["postgres"]), ThreadPoolExecutor(8) as pool:
        command = pool.submit(postgres.stack.run, "token", "list")
        request = pool.submit(postgres.api.get, "clusters")
        socket = pool.submit(postgres.closed_socket)
        for ready in pool.map(postgres.get, ["/readyz"] * 40):
            assert ready.status_code == 503
            assert NO_ANSWER in ready.json()["detail"]
        assert postgres.own_series() == NO_DATA_SERIES
        assert postgres.get("/healthz").is_success
        assert request.result().status_code == 503
        assert NO_ANSWER in request.result().json()["detail"]
        assert NO_ANSWER in socket.result()
        assert_refused(command.result(), NO_ANSWER)
        eventually(lambda: web.num_threads() < threads_before + 5)
        assert len(web.net_connections()) < 20
        eventually(lambda: NO_ANSWER in postgres.stack.processes["worker"].log.read_text())
    postgres.wait_until_well()
    postgres.check_the_logs(NO_ANSWER)


def test_a_slow_query_is_not_taken_for_a_frozen_server(postgres):
    script = "from django.db import connection; connection.cursor().execute('SELECT pg_sleep(2.5)')"
    environment = postgres.stack.environment | {"DJANGO_SETTINGS_MODULE": "controlplane.settings"}
    subprocess.run(["python", "-c", script], env=environment, check=True)


def test_the_web_process_does_not_need_redis(postgres):
    with frozen(postgres.stack.processes["redis"]):
        assert postgres.get("/readyz").is_success
        assert postgres.own_series()["twinpath_database_up"] == 1
    postgres.wait_until_well()


def test_readyz_says_why_postgresql_has_stopped_once_its_log_cannot_grow(postgres):
    with psycopg.connect(postgres.stack.environment["DATABASE_URL"], autocommit=True) as db:
        postgres.disk.fill()
        assert FULL in postgres.get("/readyz").text
        with pytest.raises(psycopg.OperationalError):
            eventually(
                lambda: not db.execute("SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal()")
            )
    eventually(lambda: "stopped answering since its disk was full" in postgres.get("/readyz").text)


def test_the_processes_of_serve_stop_with_no_traceback(postgres):
    signals = {"clock": signal.SIGINT, "worker": signal.SIGHUP, "web": signal.SIGINT}
    running = {postgres.stack.processes[name].popen: number for name, number in signals.items()}

    def have_ended():
        for process, number in running.items():
            process.send_signal(number)
        return all(process.poll() is not None for process in running)

    eventually(have_ended)
    postgres.check_the_logs("")


def zero_the_last_page(file):
    with file.open("r+b") as opened:
        opened.seek(-4096, os.SEEK_END)
        opened.write(bytes(4096))


@pytest.fixture(scope="module")
def backed_up():
    with Stack() as stack:
        stack.output("token", "create", "survivor", "--role", "viewer")
        stack.output("backup", "good")
        yield stack


@pytest.mark.parametrize(
    ("damage", "commands"),
    [
        (lambda file: os.truncate(file, file.stat().st_size // 2), [["token", "list"], ["backup", "bad"]]),
        (lambda file: os.truncate(file, 0), [["export"]]),
        (zero_the_last_page, [["migrate"], ["backup", "bad"]]),
    ],
    ids=["cut short", "emptied", "a zeroed page"],
)
def test_a_damaged_sqlite_file_is_named_and_the_advised_restore_works(backed_up, damage, commands):
    file = Path(backed_up.environment["TWINPATH_HOME"], "twinpath.sqlite3")
    damage(file)
    for command in commands:
        assert_refused(backed_up.run(*command), "restore a backup with `twinpath restore FILE`")
    assert not (backed_up.folder / "bad").exists()

    damaged = file.read_bytes()
    kept = backed_up.output("restore", "good").split()[-1].removesuffix(".")
    assert Path(kept).read_bytes() == damaged
    assert "survivor" in backed_up.output("token", "list")


def test_a_secret_key_that_a_power_cut_has_zeroed_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TWINPATH_HOME", str(tmp_path))
    key = stored_secret_key()
    assert stored_secret_key() == key
    (tmp_path / "secret-key").write_bytes(bytes(len(key)))
    assert stored_secret_key().isprintable()


def test_a_damaged_backup_is_refused_and_leaves_the_home_free_for_another(backed_up):
    spoiled = Path(shutil.copy(backed_up.folder / "good", backed_up.folder / "spoiled"))
    zero_the_last_page(spoiled)
    home = {"TWINPATH_HOME": str(backed_up.folder / "second")}
    assert_refused(backed_up.run("restore", spoiled, **home), "name another backup")
    backed_up.output("restore", "good", **home)
