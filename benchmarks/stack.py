"""Control planes of real processes on loopback, for the benchmarks and the end-to-end tests."""

import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Self, TypeVar

import httpx
import psutil
import psycopg

from benchmarks.ports import free_port

T = TypeVar("T")
BIN = Path(sys.executable).parent
_SERVER_FOLDERS = [Path("/usr/sbin"), *Path("/usr/lib/postgresql").glob("*/bin")]
_KUBERNETES = Path(__file__).parent.parent / ".tools/kubernetes/bin"
PATH = os.pathsep.join(map(str, [BIN, _KUBERNETES, os.environ["PATH"], *_SERVER_FOLDERS]))
"""This path also finds Twinpath's commands, Debian's servers, and what `make kubernetes` installs."""

POLL_EVERY_S = 0.1
COMMAND_TIMEOUT_S = 120
API_TIMEOUT_S = 30
LOG_TAIL_CHARS = 2000
PRODUCTION_REPLICAS = 2
_UNINHERITED_PREFIXES = ("TWINPATH_", "DJANGO_", "DATABASE_", "REDIS_")
_TLS = httpx.create_ssl_context(trust_env=False)
"""httpx would load its certificates anew for each poll, even of plain HTTP, at 15 ms of CPU a time."""


def eventually(check: Callable[[], T], within_s: float = 90) -> T:
    """Wait for `check` to return something true, and return that."""
    deadline = time.monotonic() + within_s
    while True:
        result = check()
        if result:
            return result
        assert time.monotonic() < deadline, f"still {result!r} after {within_s} s"
        time.sleep(POLL_EVERY_S)


def http_get(url: str, **options: Any) -> httpx.Response:
    """Make one GET, on a connection of its own and past any proxy."""
    return httpx.get(url, trust_env=False, verify=_TLS, **options)


def answers_ok(url: str) -> bool:
    """Return whether a GET of the URL succeeds. A server that is not yet listening does not."""
    try:
        return http_get(url).is_success
    except httpx.TransportError:
        return False


class Process:
    """A child process whose output goes to a log. It can be killed and started again."""

    def __init__(self, command: Sequence[object], log: Path, **options: Any) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        self._options = options
        self._remembered: list[psutil.Process] = []
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.popen = subprocess.Popen(self.command, stdout=log, stderr=log, **self._options)

    def family(self) -> list[psutil.Process]:
        """Return the process and all of its descendants, or nothing once it has ended."""
        if self.popen.poll() is not None:
            return []
        parent = psutil.Process(self.popen.pid)
        return [parent, *parent.children(recursive=True)]

    def memory_bytes(self) -> int:
        """Return the resident memory of the process and its descendants."""
        return sum(member.memory_info().rss for member in self.family())

    def measure_cores(self, seconds: float) -> float:
        """Wait that long, and return how many cores the process and its descendants kept busy."""
        before_s = self.cpu_s()
        time.sleep(seconds)
        return (self.cpu_s() - before_s) / seconds

    def cpu_s(self) -> float:
        """Return the CPU time that the process and its descendants have taken so far."""
        assert self.popen.poll() is None, f"The process has ended; see {self.log}."
        times = [member.cpu_times() for member in self.family()]
        return sum(each.user + each.system for each in times)

    def remember_family(self) -> None:
        """Have `kill` end today's children too, even if the process dies and leaves them behind."""
        self._remembered = self.family()

    def kill(self) -> None:
        """Send SIGKILL to the process and to all of its descendants."""
        for member in self.family() + self._remembered:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.popen.wait()


class Stack:
    """A stack starts with nothing running. Leaving it kills whatever it started, and removes its folder."""

    def __init__(self, **environment: str) -> None:
        self.folder = Path(mkdtemp(prefix="twinpath-"))
        self.folder.chmod(0o711)  # PostgreSQL may run as another user
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(_UNINHERITED_PREFIXES)
        }
        home = str(self.folder / "home")
        isolated = {"TWINPATH_HOME": home, "XDG_STATE_HOME": home, "PATH": PATH, "no_proxy": "127.0.0.1"}
        self.environment = inherited | isolated | environment
        self.processes: dict[str, Process] = {}
        self.urls: list[str] = []
        """Each web process has its URL here. A method's `web` argument is an index into this list."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for name, process in reversed(self.processes.items()):
            process.kill()
            if failure and failure is not SystemExit:  # a deliberate exit gives its own reason
                print(f"--- {name}\n{process.log.read_text()[-LOG_TAIL_CHARS:]}", file=sys.stderr)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, name: str, *command: object, user: str | None = None, **environment: str) -> Process:
        options = {"env": self.environment | environment, "cwd": self.folder, "user": user}
        self.processes[name] = Process(command, self.folder / f"{name}.log", **options)
        return self.processes[name]

    def run(self, *arguments: object, **environment: str) -> subprocess.CompletedProcess[str]:
        """Run a `twinpath` command to its end."""
        command = ["twinpath", *map(str, arguments)]
        return subprocess.run(
            command,
            env=self.environment | environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=COMMAND_TIMEOUT_S,
        )

    def output(self, *arguments: object, **environment: str) -> str:
        """Run a `twinpath` command that must succeed, and return what it printed."""
        result = self.run(*arguments, **environment)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def token(self, role: str, *options: str) -> str:
        return self.output("token", "create", secrets.token_hex(4), "--role", role, *options)

    def client(self, token: str, web: int = 0) -> httpx.Client:
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(
            base_url=f"{self.urls[web]}/api/v1/", headers=headers, trust_env=False, timeout=API_TIMEOUT_S
        )

    def login_link(self, web: int = 0) -> str:
        return self.output("login", "--url", self.urls[web]).split()[-1]

    def browser_headers(self, web: int = 0) -> dict[str, str]:
        """Return the headers that a signed-in page sends when it opens its socket."""
        session = http_get(self.login_link(web)).cookies["twinpath_session"]
        return {"Cookie": f"twinpath_session={session}", "Origin": self.urls[web]}

    def socket_url(self, path: str, web: int = 0) -> str:
        return f"ws{self.urls[web].removeprefix('http')}/ws/{path}"

    def start_web(self, name: str, *command: object) -> Process:
        port = free_port()
        self.urls.append(f"http://127.0.0.1:{port}")
        process = self.start(name, *command, "--port", port)
        self.wait_until_ready()
        return process

    def start_twinpath_up(self) -> Process:
        """Start a whole control plane on SQLite, with no demo cluster."""
        return self.start_web("up", "twinpath", "up", "--no-demo")

    def wait_until_ready(self) -> None:
        eventually(lambda: all(answers_ok(f"{url}/readyz") for url in self.urls))

    def start_stores(self) -> None:
        """Start PostgreSQL and Redis, and point every later process at them."""
        postgres_port = self._start_postgres()
        redis_port = free_port()
        self.start("redis", "redis-server", "--bind", "127.0.0.1", "--port", redis_port, "--save", "")
        self.environment |= {
            "DATABASE_URL": f"postgresql://twinpath@127.0.0.1:{postgres_port}/postgres",
            "REDIS_URL": f"redis://127.0.0.1:{redis_port}/0",
            "TWINPATH_SECRET_KEY": secrets.token_urlsafe(32),
            "TWINPATH_ALLOWED_HOSTS": "127.0.0.1",
        }
        eventually(lambda: self.sql("SELECT 1"))

    def _start_postgres(self) -> int:
        """Start PostgreSQL on an empty database, and return its port."""
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        data_folder = self.folder / "postgres"
        data_folder.mkdir()
        if user:
            shutil.chown(data_folder, user)
        initdb = ["initdb", "--no-sync", "--auth=trust", "--username=twinpath"]
        initdb += ["--encoding=UTF8", "--locale=C", str(data_folder)]
        subprocess.run(
            initdb, env=self.environment, cwd=self.folder, user=user, check=True, capture_output=True
        )
        port = free_port()
        command = ["postgres", "-D", data_folder, "-h", "127.0.0.1", "-p", port, "-k", ""]
        command += ["-c", "dynamic_shared_memory_type=mmap"]  # A kill would leave its files in /dev/shm.
        self.start("postgres", *command, user=user)
        return port

    def start_production(self) -> None:
        """Start PostgreSQL, Redis, the clock, two workers and two web processes."""
        self.start_stores()
        self.output("migrate")
        self.start("clock", "twinpath", "serve", "clock")
        for number in range(PRODUCTION_REPLICAS):
            self.start(f"worker-{number}", "twinpath", "serve", "worker")
            self.start_web(f"web-{number}", "twinpath", "serve", "web")

    def sql(self, statement: str) -> list[tuple[Any, ...]] | None:
        """Run the statement and return its rows, or None while PostgreSQL does not answer."""
        with (
            suppress(psycopg.OperationalError),
            psycopg.connect(self.environment["DATABASE_URL"], autocommit=True) as db,
        ):
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else []
        return None
