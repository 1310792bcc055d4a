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
_SERVERS = [Path("/usr/sbin"), *Path("/usr/lib/postgresql").glob("*/bin")]
PATH = os.pathsep.join([str(BIN), os.environ["PATH"], *map(str, _SERVERS)])


def eventually(check: Callable[[], T], within_s: float = 90) -> T:
    """Waits for `check` to return something true, and returns that."""
    deadline = time.monotonic() + within_s
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {within_s} s"
        time.sleep(0.1)
    return result


class Process:
    def __init__(self, command: Sequence[object], log: Path, **options: Any) -> None:
        self.command, self.log, self._options = list(map(str, command)), log, options
        self._remembered: list[psutil.Process] = []
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.popen = subprocess.Popen(self.command, stdout=log, stderr=log, **self._options)

    def family(self) -> list[psutil.Process]:
        if self.popen.poll() is not None:
            return []
        parent = psutil.Process(self.popen.pid)
        return [parent, *parent.children(recursive=True)]

    def remember_family(self) -> None:
        """Have `kill` end today's children too, even if the process dies and leaves them behind."""
        self._remembered = self.family()

    def kill(self) -> None:
        """As `kill -9` of it and of all its children."""
        for member in self.family() + self._remembered:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.popen.wait()


class Stack:
    """Starts with nothing running. Leaving it kills whatever it started, and removes its folder."""

    def __init__(self, **environment: str) -> None:
        self.folder = Path(mkdtemp(prefix="twinpath-"))
        self.folder.chmod(0o711)
        inherited = {
            k: v
            for k, v in os.environ.items()
            if not k.startswith(("TWINPATH_", "DJANGO_", "DATABASE_", "REDIS_"))
        }
        homes = dict.fromkeys(("TWINPATH_HOME", "XDG_STATE_HOME"), str(self.folder / "home"))
        self.environment = inherited | homes | {"PATH": PATH, "no_proxy": "127.0.0.1"} | environment
        self.processes: dict[str, Process] = {}
        self.urls: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for name, process in reversed(self.processes.items()):
            process.kill()
            if failure and failure is not SystemExit:  # a deliberate exit gives its own reason
                print(f"--- {name}\n{process.log.read_text()[-2000:]}", file=sys.stderr)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, name: str, *command: object, user: str | None = None, **environment: str) -> Process:
        options = {"env": self.environment | environment, "cwd": self.folder, "user": user}
        self.processes[name] = Process(command, self.folder / f"{name}.log", **options)
        return self.processes[name]

    def run(self, *arguments: object, **environment: str) -> subprocess.CompletedProcess[str]:
        command = ["twinpath", *map(str, arguments)]
        return subprocess.run(
            command,
            env=self.environment | environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def output(self, *arguments: object, **environment: str) -> str:
        result = self.run(*arguments, **environment)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def token(self, role: str, *options: str) -> str:
        return self.output("token", "create", secrets.token_hex(4), "--role", role, *options)

    def client(self, token: str, web: int = 0) -> httpx.Client:
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(
            base_url=f"{self.urls[web]}/api/v1/", headers=headers, trust_env=False, timeout=30
        )

    def login_link(self, web: int = 0) -> str:
        return self.output("login", "--url", self.urls[web]).split()[-1]

    def browser_headers(self, web: int = 0) -> dict[str, str]:
        """What a signed-in page sends when it opens its socket."""
        session = httpx.get(self.login_link(web), trust_env=False).cookies["twinpath_session"]
        return {"Cookie": f"twinpath_session={session}", "Origin": self.urls[web]}

    def socket_url(self, path: str, web: int = 0) -> str:
        return f"ws{self.urls[web].removeprefix('http')}/ws/{path}"

    def start_web(self, name: str, *command: object) -> Process:
        port = free_port()
        self.urls.append(f"http://127.0.0.1:{port}")
        process = self.start(name, *command, "--port", port)
        self.wait_until_ready()
        return process

    def wait_until_ready(self) -> None:
        def ready(url: str) -> bool:
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/readyz", trust_env=False).is_success
            return False

        eventually(lambda: all(map(ready, self.urls)))

    def start_stores(self) -> None:
        """PostgreSQL and Redis. PostgreSQL refuses to run as root."""
        data, user = self.folder / "postgres", "nobody" if os.geteuid() == 0 else None
        data.mkdir()
        if user:
            shutil.chown(data, user)
        initialise = [
            "initdb",
            "--no-sync",
            "--auth=trust",
            "--username=twinpath",
            "--encoding=UTF8",
            "--locale=C",
            str(data),
        ]
        subprocess.run(
            initialise, env=self.environment, cwd=self.folder, user=user, check=True, capture_output=True
        )
        postgres, redis = free_port(), free_port()
        self.start("postgres", "postgres", "-D", data, "-h", "127.0.0.1", "-p", postgres, "-k", "", user=user)
        self.start("redis", "redis-server", "--bind", "127.0.0.1", "--port", redis, "--save", "")
        self.environment |= {
            "DATABASE_URL": f"postgresql://twinpath@127.0.0.1:{postgres}/postgres",
            "REDIS_URL": f"redis://127.0.0.1:{redis}/0",
            "TWINPATH_SECRET_KEY": secrets.token_urlsafe(32),
            "TWINPATH_ALLOWED_HOSTS": "127.0.0.1",
        }
        eventually(lambda: self.sql("SELECT 1"))

    def start_production(self) -> None:
        """With two web processes and two workers."""
        self.start_stores()
        self.output("migrate")
        self.start("clock", "twinpath", "serve", "clock")
        for number in range(2):
            self.start(f"worker-{number}", "twinpath", "serve", "worker")
            self.start_web(f"web-{number}", "twinpath", "serve", "web")

    def sql(self, statement: str) -> list[tuple[Any, ...]] | None:
        """None while PostgreSQL is away."""
        with (
            suppress(psycopg.OperationalError),
            psycopg.connect(self.environment["DATABASE_URL"], autocommit=True) as db,
        ):
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else []
        return None
