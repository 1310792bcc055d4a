"""Stand-ins for a fleet's /metrics endpoints, and a real Prometheus that scrapes them."""

import json
import subprocess
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import httpx

from benchmarks.ports import free_port
from benchmarks.stack import eventually
from tests.support import program


class Exporter(ThreadingHTTPServer):
    """Serves `text`, which may be a function."""

    def __init__(self, text):
        self.text, self.posted = text, []
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = (self.server.text() if callable(self.server.text) else self.server.text).encode()
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def do_POST(self):
        """As a webhook does. It fails while `text` is None."""
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posted += [] if self.server.text is None else [body]
        self.send_response(500 if self.server.text is None else 204)
        self.end_headers()

    def log_message(self, *_):
        pass


def vllm(waiting=0, usage=0.1, requests=0):
    return f"""vllm:num_requests_waiting{{engine="0"}} {waiting}
vllm:num_requests_running{{engine="0"}} 2
vllm:kv_cache_usage_perc{{engine="0"}} {usage}
vllm:request_success_total{{engine="0",finished_reason="stop"}} {requests}
"""


def loopback_bytes():
    return int(Path("/sys/class/net/lo/statistics/rx_bytes").read_text())


def loopback_counters():
    """This machine's own `lo`, under node_exporter's names."""
    return f'node_network_receive_bytes_total{{device="lo"}} {loopback_bytes()}\n'


@contextmanager
def prometheus(folder, targets=None, past=None):
    """Scrapes `targets` (labels by address) every second. `past` is OpenMetrics text that it starts with."""
    groups = [{"targets": [address], "labels": labels} for address, labels in (targets or {}).items()]
    job = {"job_name": "fleet", "scrape_interval": "1s", "static_configs": groups}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    if past:
        (folder / "past.txt").write_text(past + "# EOF\n")
        load = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "past.txt", "data"]
        subprocess.run(load, cwd=folder, check=True, capture_output=True)
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]

    def ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/-/ready", trust_env=False).is_success

    with subprocess.Popen([program("prometheus"), *options], cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(ready)
            yield f"http://{address}"
        finally:
            server.kill()
