import time
from itertools import count

import pytest
from django.test import Client

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from controlplane.environment import Environment
from controlplane.telemetry.enrolment import enrol
from controlplane.telemetry.ingest import Incoming, store
from controlplane.tick import tick
from controlplane.tokens import services as tokens
from twin.specs.definition import ClusterDefinition
from twin.specs.messages import Hello
from twin.specs.sample import Sample


class Api:
    """This client calls the API with one token."""

    def __init__(self, token):
        self.token = token
        self._client = Client(headers={"Authorization": f"Bearer {token}"})

    def __call__(self, method, route, body=None, **headers):
        """Make a request. A keyword such as `If_Match` stands for the header `If-Match`."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        send = getattr(self._client, method.lower())
        return send(f"/api/v1/{route}", body, content_type="application/json", headers=headers)

    def get(self, route):
        response = self("GET", route)
        assert response.status_code == 200, response.content
        return response.json()


class Agent:
    """This agent stores samples as the socket does, at the moments that a test names."""

    def __init__(self, cluster, name="host", follows_plans=False, kind="node", boot_id="boot"):
        self.cluster = cluster
        self.name = name
        self.boot_id = boot_id
        self._sequence = count(1)
        hello = Hello(
            cluster=cluster.name,
            source=name,
            kind=kind,
            boot_id=boot_id,
            clock=0,
            follows_plans=follows_plans,
        )
        self.source, _ = enrol(tokens.create(COMMAND_LINE, f"{name}-{boot_id}", "agent"), hello, 0)

    def report(self, at, received=1e9, interval_s=1, **more):
        nic = {"name": "eth0", "role": "storage", "speed_bytes_per_s": 5e10, "rx_bytes_per_s": received}
        parts = {"nodes": [{"name": self.name, "role": "prefill", "nics": [nic]}]} | more
        sample = Sample(
            boot_id=self.boot_id, sequence=next(self._sequence), taken_at=at, interval_s=interval_s, **parts
        )
        store([Incoming.of(self.source.pk, sample, 0)])


@pytest.fixture
def api(db):
    """Return a function that makes a client with a new token for a role."""
    numbers = count()

    def client_for(role, cluster=None):
        return Api(tokens.create(COMMAND_LINE, f"{role}-{next(numbers)}", role, cluster))

    return client_for


@pytest.fixture
def operator(api):
    return api("operator")


@pytest.fixture
def cluster(db):
    pools = {"prefill": {"nodes": 2}, "decode": {"nodes": 2}}
    return clusters.create(
        COMMAND_LINE, ClusterDefinition.model_validate({"name": "c", "preset": "paper-27b", "cluster": pools})
    )


@pytest.fixture
def agent(cluster):
    return lambda *arguments, **options: Agent(cluster, *arguments, **options)


@pytest.fixture
def clock(monkeypatch, cluster):
    """The clock starts at a whole quarter of an hour. `tick` moves it on, and runs the cluster's tick."""

    class Clock:
        now = time.time() // 900 * 900

        def tick(self, seconds=1):
            self.now += seconds
            tick(cluster)

    clock = Clock()
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock


@pytest.fixture
def configure(settings):
    def configure(**variables):
        settings.TWINPATH = Environment(**{f"TWINPATH_{name}": text for name, text in variables.items()})

    return configure
