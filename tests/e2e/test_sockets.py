import json
import time
from itertools import count

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from benchmarks.stack import eventually
from tests.e2e.wire import agent_socket, answer, report, sample

STORED = {"type": "stored"}


@pytest.fixture(scope="module")
def admin(embedded):
    return embedded.client(embedded.token("admin"))


@pytest.fixture
def name(request):
    """Return a name for the test's own cluster and token."""
    return f"c{abs(hash(request.node.name))}"


@pytest.fixture
def token(admin, name):
    return admin.post("tokens", json={"name": name, "role": "agent"}).json()["token"]


def history(admin, name):
    return eventually(lambda: admin.get(f"clusters/{name}/telemetry").json()["points"])


def test_a_sample_sent_twice_counts_once(embedded, admin, token, name):
    taken = sample(1)
    for _ in range(2):
        with agent_socket(embedded, token, name) as socket:
            assert report(socket, taken, taken) == STORED
    assert [point["read_bytes_per_s"]["prefill"] for point in history(admin, name)] == [1e9]


def test_a_sample_that_comes_out_of_order_counts_once(embedded, admin, token, name):
    began = round(time.time()) - 60
    with agent_socket(embedded, token, name) as socket:
        for sequence in 3, 1, 2, 1, 3, 4:
            assert (
                report(socket, sample(sequence, taken_at=began + 5 * sequence, received=sequence)) == STORED
            )
    eventually(lambda: history(admin, name)[-1]["read_bytes_per_s"]["prefill"] == 4)
    assert [point["read_bytes_per_s"]["prefill"] for point in history(admin, name)] == [1, 2, 3, 4]


@pytest.mark.parametrize("wrong_by_s", [-86400 * 365, 7200])
def test_a_wrong_host_clock_is_corrected(embedded, admin, token, name, wrong_by_s):
    began = time.time()
    with agent_socket(embedded, token, name, clock=began + wrong_by_s) as socket:
        assert report(socket, sample(1, taken_at=began + wrong_by_s - 30)) == STORED
    [point] = history(admin, name)
    assert began - 32 <= point["at"] <= time.time() - 30


def test_unknown_keys_are_passed_over_and_a_newer_version_is_refused(embedded, token, name):
    with agent_socket(embedded, token, name, colour="red") as socket:
        assert report(socket, sample(1) | {"humidity": 0.4}) == STORED
    with agent_socket(embedded, token, name, version=99) as socket:
        assert "upgrade" in answer(socket)["reason"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "JSON"),
        ("[" * 100_000, "JSON"),
        (json.dumps({"type": "samples", "samples": [sample(1, "a", 1, float("nan"))]}), "rx_bytes_per_s"),
        (json.dumps({"type": "samples", "samples": [sample(1, "a", 1, -1)]}), "rx_bytes_per_s"),
        (json.dumps({"type": "samples", "samples": [sample(1, "a", 1)] * 101}), "100"),
    ],
    ids=["cut short", "nested", "NaN", "negative", "too many"],
)
def test_a_bad_message_is_refused_and_the_socket_goes_on(embedded, token, name, text, cause):
    with agent_socket(embedded, token, name) as socket:
        socket.send(text)
        assert cause in answer(socket)["reason"]
        assert report(socket, sample(1)) == STORED


def test_an_oversized_message_closes_the_socket(embedded, token, name):
    with agent_socket(embedded, token, name) as socket, pytest.raises(ConnectionClosed):
        report(socket, "x" * 2**23)


def test_a_flood_is_held_back_and_its_neighbour_is_not(embedded, admin, token, name):
    with (
        agent_socket(embedded, token, name, source="flood") as flood,
        agent_socket(embedded, token, name) as neighbour,
    ):
        for start in range(1, 2000, 100):
            batch = [sample(sequence, "flood") for sequence in range(start, start + 100)]
            flood.send(json.dumps({"type": "samples", "samples": batch}))
        refusal = next(each for each in iter(lambda: answer(flood), None) if each != STORED)
        assert "too fast" in refusal["reason"]
        assert refusal["retry_after_s"] > 0
        assert [report(neighbour, sample(sequence)) for sequence in range(1, 6)] == [STORED] * 5
        flood.socket.close()


def test_a_token_is_tied_to_its_cluster_and_revoking_it_closes_its_socket(embedded, admin, token, name):
    with agent_socket(embedded, token, name) as socket:
        assert report(socket, sample(1)) == STORED
        with agent_socket(embedded, token, "another") as stray:
            assert f"for the cluster {name}" in answer(stray)["reason"]
        admin.delete(f"tokens/{name}").raise_for_status()
        assert answer(socket)["fatal"]
    for refused in token, embedded.token("admin"), "":
        with pytest.raises(InvalidStatus, match="403"), agent_socket(embedded, refused, name):
            pass


def test_a_socket_closes_when_its_token_expires(embedded, admin, name):
    token = admin.post("tokens", json={"name": name, "role": "agent", "days": 5 / 86400}).json()["token"]
    with agent_socket(embedded, token, name) as socket:
        assert "expired" in answer(socket)["reason"]


def test_a_follower_gets_the_topology_and_then_plans(embedded, admin, token, name):
    admin.post("clusters", json={"name": name, "preset": "paper-27b"}).raise_for_status()
    with agent_socket(embedded, token, name, follows_plans=True) as socket:
        assert answer(socket)["definition"]["name"] == name
        first = answer(socket)["plan"]
        admin.put(f"clusters/{name}/policy", json={"preset": "basic"}).raise_for_status()
        assert answer(socket)["plan"]["number"] == first["number"] + 1


def test_only_a_gateway_that_can_read_classes_is_sent_them(embedded, admin, token, name):
    definition = {"name": name, "workload": {"classes": [{"name": "people"}]}}
    admin.post("clusters", json=definition).raise_for_status()
    with agent_socket(embedded, token, name, kind="gateway", follows_plans=True) as released:
        assert answer(released)["definition"]["workload"] is None
    with agent_socket(embedded, token, name, kind="gateway", follows_plans=True, wants_peers=True) as socket:
        assert answer(socket)["definition"]["workload"]["classes"][0]["name"] == "people"


def test_a_gateway_is_sent_its_peers_load_until_the_peer_ends(embedded, token, name):
    placed = [{"instance": "d0", "rank": 0, "requests": 2, "tokens": 900, "prompt_tokens": 0}]
    with (
        agent_socket(embedded, token, name, kind="gateway", source="new", wants_peers=True) as listener,
        agent_socket(embedded, token, name, kind="gateway", source="other") as other,
    ):
        assert answer(listener) == {"type": "peers", "gateways": []}

        def next_peers(**more):
            assert report(other, sample(next(sequence)) | {"placed": placed} | more) == STORED
            return json.loads(listener.recv(timeout=5))["gateways"]

        sequence = count(1)
        for _ in range(2):
            assert next_peers() == [{"name": "other", "placed": placed}]
        gateways = next_peers(final=True)
        while gateways:
            gateways = answer(listener)["gateways"]
        with pytest.raises(TimeoutError):
            listener.recv(timeout=1.5)


def test_the_browsers_socket_needs_a_session_and_this_origin(embedded, admin, name):
    admin.post("clusters", json={"name": name}).raise_for_status()
    url = embedded.socket_url(f"clusters/{name}")
    headers = embedded.browser_headers()
    for wrong in {"Origin": "http://elsewhere.example"}, {"Cookie": "twinpath_session=guess"}:
        with pytest.raises(InvalidStatus, match="403"):
            connect(url, additional_headers=headers | wrong, proxy=None)
    with connect(url, additional_headers=headers, proxy=None) as socket:
        assert "tiles" in answer(socket)["props"]
