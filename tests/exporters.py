"""Stand-ins for a fleet's /metrics endpoints, and a real Prometheus that scrapes them."""

import json
import subprocess
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from benchmarks.ports import free_port
from benchmarks.stack import answers_ok, eventually
from tests.support import program


class Exporter(ThreadingHTTPServer):
    """An exporter serves `text`, or what `text` returns if it is a function."""

    def __init__(self, text):
        self.text = text
        self.posted = []
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        text = self.server.text
        if callable(text):
            text = text()
        body = text.encode()
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def do_POST(self):
        """Take an alert, as a webhook does. Fail while the exporter's `text` is None."""
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.text is None:
            self.send_response(500)
        else:
            self.server.posted.append(body)
            self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def vllm(waiting=0, usage=0.1, requests=0):
    return f"""vllm:num_requests_waiting{{engine="0"}} {waiting}
vllm:num_requests_running{{engine="0"}} 2
vllm:kv_cache_usage_perc{{engine="0"}} {usage}
vllm:request_success_total{{engine="0",finished_reason="stop"}} {requests}
"""


@contextmanager
def prometheus(folder, targets=None, past=None, options=(), is_ready=None):
    """Run Prometheus, and yield its URL.

    It scrapes `targets`, which gives each address its labels, every second. `past` is OpenMetrics text that
    it starts with. If `options` close /-/ready to strangers, `is_ready` asks the address in another way.
    """
    groups = [{"targets": [address], "labels": labels} for address, labels in (targets or {}).items()]
    job = {"job_name": "fleet", "scrape_interval": "1s", "static_configs": groups}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    if past:
        (folder / "past.txt").write_text(past + "# EOF\n")
        load = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "past.txt", "data"]
        subprocess.run(load, cwd=folder, check=True, capture_output=True)
    address = f"127.0.0.1:{free_port()}"
    usual = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    command = [program("prometheus"), *usual, *options]

    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: is_ready(address) if is_ready else answers_ok(f"http://{address}/-/ready"))
            yield f"http://{address}"
        finally:
            server.kill()
