"""Real probes and Mooncake, in a network namespace, since Mooncake listens on every address."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks.common import ROOT
from benchmarks.stack import Stack, eventually
from tests.support import Namespace, program

PORTS = {"prefill-0": 7600, "decode-0": 7601}
TCP_LISTEN = "0A"
SCENARIO = {
    "preset": "paper-qwen32b",
    "cluster": {"prefill": {"tp": 4}, "decode": {"nodes": 1, "tp": 2}, "storage": {"block_tokens": 4}},
    "workload": {"preset": None, "agents": 4},
}
OBSERVED = {"prompt_tokens": [[40, 80, 1]], "output_tokens": [[1, 2, 1]], "hit_rate": 0.9}


class Lab:
    def __init__(self, stack):
        self.stack, self.storage = stack, stack.folder / "storage"
        self.storage.mkdir()
        scenario = SCENARIO | {"workload": SCENARIO["workload"] | {"observed": OBSERVED}}
        (stack.folder / "scenario.json").write_text(json.dumps(scenario))
        self._network = Namespace(stack)

    def start(self, name, *arguments, **environment):
        return self._network.start(name, "twinpath-agent", "probe", *arguments, **environment)

    def serve(self, node, *options):
        """Unless it is still running."""
        process = self.stack.processes.get(node)
        if not process or process.popen.poll() is not None:
            where = ["--storage", self.storage, "--port", PORTS[node], "--buffer-mb", 4]
            process = self.start(node, "serve", *where, *options)
            eventually(lambda: "A probe at" in process.log.read_text())
        return process

    def run(self, *options, seconds=3, **environment):
        hosts = [f"--host={node}=http://127.0.0.1:{port}" for node, port in PORTS.items()]
        rest = ["--storage", self.storage, "--scratch-mb", 8, "--seconds", seconds, "--out", "report.json"]
        return self.start("run", "run", "scenario.json", *hosts, *rest, *options, **environment)

    def report(self, run, status=0):
        assert run.popen.wait(60) == status, run.log.read_text()
        return json.loads((self.stack.folder / "report.json").read_text())

    def is_moving(self):
        """Decode has read a few blocks of this run."""
        (decode,) = self.stack.processes["decode-0"].family()
        before = decode.io_counters().read_chars
        return lambda: decode.io_counters().read_chars > before + 20 * 2**20


@pytest.fixture(scope="module")
def idle_lab():
    with Stack(TWINPATH_PROBE_KEY="right") as stack:
        yield Lab(stack)


@pytest.fixture
def lab(idle_lab):
    """Every test also shows that the run has cleaned up, and touched nothing else."""
    (theirs := idle_lab.storage / "theirs").write_text("kept")
    for node in PORTS:
        idle_lab.serve(node)
    yield idle_lab
    assert list(idle_lab.storage.iterdir()) == [theirs]


def test_split_reads_arrive_and_calibrate_takes_the_report(lab):
    report = lab.report(lab.run("--policy", "adaptive", seconds=6))
    assert report["latency"]["split"]["loads"]
    assert all(report["path_bytes_per_s"].values())
    assert report["bad_checksums"] == report["retried_blocks"] == report["failed_loads"] == 0
    assert "host memory" in report["notes"][0]

    report["hosts"]["prefill-0"] |= {"read_bytes": 6e10, "busy_s": 2}
    report["hosts"]["decode-0"] |= {"read_bytes": 0, "busy_s": 0}
    (lab.stack.folder / "report.json").write_text(json.dumps(report))
    fitted = json.loads(lab.stack.output("calibrate", "--probe", "report.json", "--json"))
    assert fitted["calibration"]["storage_efficiency"] == pytest.approx(0.6)
    assert not fitted["parameters"]["transfer_efficiency"]["determined"]


@pytest.fixture
def restart(lab):
    """Give a host other options for one test."""
    restarted = []

    def with_options(node, *options):
        lab.stack.processes[node].kill()
        restarted.append(lab.serve(node, *options))

    yield with_options
    for process in restarted:
        process.kill()


@pytest.mark.parametrize(("prefill_mb", "decode_mb"), [(3, 3), (64, 3), (3, 64), (64, 64)])
def test_every_byte_counted_was_read_whether_or_not_a_load_fits(lab, restart, prefill_mb, decode_mb):
    """A load has 9 to 18 blocks of 1 MiB, of which 3 MiB hold two. The scratch folder has only seven."""
    restart("prefill-0", "--buffer-mb", prefill_mb)
    restart("decode-0", "--buffer-mb", decode_mb)
    report = lab.report(lab.run(seconds=6))
    assert report["bad_checksums"] == report["retried_blocks"] == report["failed_loads"] == 0
    for role in "prefill", "decode":
        assert report["latency"][role]["loads"]
        verified_bytes = report["path_bytes_per_s"][role] * report["seconds"]
        read_bytes = report["hosts"][f"{role}-0"]["read_bytes"]
        in_flight_bytes = 2 * max(prefill_mb, decode_mb, 8) * 2**20
        assert abs(0.996 * read_bytes - verified_bytes) < in_flight_bytes  # the rest is trailers


@pytest.mark.parametrize("node", PORTS)
def test_blocks_that_one_host_reads_wrongly_come_by_the_other_path(lab, restart, node):
    """That host has a copy of the scratch folder, in which every block is damaged."""
    view = lab.stack.folder / f"view-of-{node}"
    view.symlink_to(lab.storage)
    restart(node, "--storage", view)
    moving, run = lab.is_moving(), lab.run(seconds=5)
    eventually(moving)
    damaged = lab.stack.folder / f"damaged-for-{node}"
    shutil.copytree(lab.storage, damaged)
    for block in damaged.glob("*/*.kv"):
        with block.open("r+b") as file:
            file.write(bytes(100))
    (link := lab.stack.folder / "link").symlink_to(damaged)
    link.replace(view)

    report = lab.report(run)
    assert report["bad_checksums"]
    assert report["retried_blocks"]
    assert report["failed_loads"] == 0
    assert any("took the other path" in note for note in report["notes"])


def test_a_host_keeps_nothing_of_earlier_runs(lab):
    (host,) = lab.stack.processes["prefill-0"].family()
    listening, memory_bytes = [], []
    for _ in range(4):
        lab.report(lab.run(seconds=1))
        sockets = Path(f"/proc/{host.pid}/net/tcp").read_text().splitlines()
        listening.append(sum(line.split()[3] == TCP_LISTEN for line in sockets))
        files = [path for path in Path(f"/proc/{host.pid}/fd").iterdir() if "memfd" in str(path.resolve())]
        memory_bytes.append(sum({each.st_ino: each.st_size for each in map(Path.stat, files)}.values()))
    assert len(set(listening)) == 1
    assert 4 * 2**20 <= max(memory_bytes) < 5 * 2**20


def test_a_later_run_takes_the_hosts_over(lab):
    moving, first = lab.is_moving(), lab.run("--out", "first.json", seconds=3600)
    eventually(moving)
    lab.stack.processes["first"] = first
    report = lab.report(lab.run())
    assert report["bad_checksums"] == report["retried_blocks"] == report["failed_loads"] == 0
    first.popen.send_signal(signal.SIGTERM)
    assert first.popen.wait(60) == 1
    assert "another run has taken it over" in (lab.stack.folder / "first.json").read_text()


def test_a_peer_that_dies_costs_a_retry_on_the_other_path(lab):
    moving, run = lab.is_moving(), lab.run("--policy", "adaptive", seconds=8)
    eventually(moving)
    lab.stack.processes["decode-0"].kill()
    report = lab.report(run)
    assert report["retried_blocks"]
    assert report["bad_checksums"] == report["failed_loads"] == 0
    assert any("decode-0: no probe answers" in note for note in report["notes"])
    assert "A path failed during the run" in run.log.read_text()

    report["hosts"]["prefill-0"] |= {"read_bytes": 6e10, "busy_s": 2}
    (lab.stack.folder / "report.json").write_text(json.dumps(report))
    assert "A path failed" in lab.stack.run("calibrate", "--probe", "report.json").stderr


def test_a_block_that_is_wrong_on_both_paths_fails_the_run(lab):
    moving, run = lab.is_moving(), lab.run()
    eventually(moving)
    with next(lab.storage.glob("*/*.kv")).open("r+b") as file:
        file.write(bytes(100))
    report = lab.report(run, status=1)
    assert report["bad_checksums"] >= 2 * report["failed_loads"] > 0


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_run_with_its_report(lab, stop):
    moving, run = lab.is_moving(), lab.run(seconds=3600)
    eventually(moving)
    run.popen.send_signal(stop)
    assert lab.report(run)["seconds"] < 3600


def test_the_next_run_removes_a_killed_run_s_folder_and_its_own_if_stopped_early(lab):
    killed = lab.run(seconds=3600)
    [block, *_] = eventually(lambda: list(lab.storage.glob("*/*.kv")))
    killed.kill()
    assert block.exists()
    with suspended(lab.stack.processes["decode-0"]):  # The run waits for this host's setup.
        run = lab.run(seconds=3600)
        eventually(lambda: not block.parent.exists() and list(lab.storage.glob("*/*.kv")))
        run.popen.send_signal(signal.SIGTERM)
        assert run.popen.wait(60) == 130


@contextmanager
def suspended(process):
    process.popen.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.popen.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("options", "key", "cause"),
    [
        ([], "wrong", "TWINPATH_PROBE_KEY differs"),
        (["--storage", "."], "right", "cannot read"),
        (["--set", "cluster.decode.nodes=2"], "right", "one --host for each"),
        (["--set", "cluster.storage.block_tokens=16"], "right", "must hold two blocks"),
    ],
)
def test_a_run_that_cannot_work_says_why(lab, options, key, cause):
    run = lab.run(*options, TWINPATH_PROBE_KEY=key)
    assert run.popen.wait(60) == 2
    assert cause in run.log.read_text()


def test_a_probe_ends_by_itself_and_needs_a_key_beyond_loopback(lab):
    common = ["serve", "--storage", ".", "--port", 7602, "--buffer-mb", 1]
    assert lab.start("brief", *common, "--for-s", 1).popen.wait(60) == 0
    unguarded = lab.start("open", *common, "--host", "192.0.2.1", TWINPATH_PROBE_KEY="")
    assert unguarded.popen.wait(60) == 2
    assert "set TWINPATH_PROBE_KEY" in unguarded.log.read_text()


def test_the_agents_commands_load_without_the_probe():
    listing = "import sys, agents.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert not [name for name in modules if name.startswith(("agents.probe", "twinpath_connector", "xxhash"))]


def test_the_short_experiment_over_shaped_links(idle_lab):
    program("nginx"), program("tc")
    short = [sys.executable, "-m", "benchmarks.paths", "--short"]
    run = idle_lab.stack.start("paths", *short, PYTHONPATH=str(ROOT))
    assert run.popen.wait(300) == 0, run.log.read_text()
