"""A real Alertmanager on loopback, with a receiver that records the notifications that it sends."""

import json
import subprocess

from benchmarks.ports import free_port
from benchmarks.stack import answers_ok, eventually, http_get
from tests.exporters import Exporter
from tests.support import program


class Alertmanager:
    """Use it in a `with` block, and give its `url` to the control plane as TWINPATH_ALERTMANAGER_URL."""

    def __init__(self, folder):
        self._folder = folder
        self._address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self._address}"

    def __enter__(self):
        self._receiver = Exporter("")
        route = {"receiver": "test", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
        receiver = {"name": "test", "webhook_configs": [{"url": self._receiver.url}]}
        (self._folder / "alertmanager.yml").write_text(json.dumps({"route": route, "receivers": [receiver]}))
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._receiver.close()

    def start(self):
        command = [
            program("prometheus-alertmanager", "alertmanager"),
            "--config.file=alertmanager.yml",
            "--storage.path=alertmanager",
            f"--web.listen-address={self._address}",
            "--cluster.listen-address=",
        ]
        self._server = subprocess.Popen(command, cwd=self._folder, stderr=subprocess.DEVNULL)
        eventually(lambda: answers_ok(f"{self.url}/-/ready"))

    def stop(self):
        self._server.kill()
        self._server.wait()

    def firing(self, **labels):
        """Return the firing alerts that have these labels, as API v2 gives them."""
        alerts = http_get(f"{self.url}/api/v2/alerts").raise_for_status().json()
        return [alert for alert in alerts if labels.items() <= alert["labels"].items()]

    def notified(self, status, **labels):
        """Return the alerts with these labels that the receiver was told are `firing` or `resolved`."""
        alerts = [alert for notification in self._receiver.posted for alert in notification["alerts"]]
        return [
            alert
            for alert in alerts
            if alert["status"] == status and labels.items() <= alert["labels"].items()
        ]
