"""Alerts reach a real Alertmanager, and Apprise's requests reach local stand-ins for Slack and PagerDuty."""

import io
import json
import logging
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from urllib.parse import parse_qs, urlsplit

import pytest
from apprise.plugins import pagerduty, slack
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from typer.testing import CliRunner

from benchmarks.stack import eventually
from controlplane import tasks
from controlplane.access.actors import COMMAND_LINE
from controlplane.alerts import delivery, destinations, outbox
from controlplane.alerts.models import Alert, Delivery
from controlplane.cli.main import app
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.environment import Environment
from dashboard.pages import alerts as alerts_page
from tests.alertmanager import Alertmanager
from twin.errors import InputError

URL = "https://twinpath.example"
SLACK = "slack://T1/B2/hidden"
PAGERDUTY = "pagerduty://hiddenroute@hiddenkey"
SLOW_TTFT = {"bins": [[0, None, 1]], "sum_s": 9}
GOOD_TTFT = {"bins": [[0, None, 1]], "sum_s": 1}


class Service(ThreadingHTTPServer):
    """A service keeps the bodies that it accepts. `status` gives its answer to a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status = lambda body: 200
        self.accepted = []
        self.requests = []
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"]))
        status = self.server.status(body)
        if status == 200:
            self.server.accepted.append(body)
        self._answer(status, b"ok")

    def do_GET(self):
        self._answer(200, b"[]")

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def services(monkeypatch):
    """Yield three stand-ins. Apprise's own addresses lead to them in every test, so nothing leaves."""
    started = {name: Service() for name in ("slack", "pagerduty", "other")}
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", started["slack"].url)
    monkeypatch.setattr(slack.NotifySlack, "request_rate_per_sec", 0)
    monkeypatch.setattr(pagerduty.NotifyPagerDuty, "request_rate_per_sec", 0)
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", started["pagerduty"].url)
    yield started
    for service in started.values():
        service.shutdown()
        service.server_close()


@pytest.fixture
def log():
    """Yield what reaches the product's log. pytest's own capture also hears loggers that do not propagate."""
    handler = logging.StreamHandler(io.StringIO())
    logging.root.addHandler(handler)
    yield handler.stream
    logging.root.removeHandler(handler)


@pytest.fixture
def run(clock, agent):
    """Return a function that plays 40 s at a TTFT, which is enough to fire or resolve its alert."""
    host = agent()

    def run(ttft):
        for _ in range(8):
            host.report(clock.now, interval_s=5, ttft=ttft)
            clock.tick(5)

    return run


def deliver():
    for destination in destinations.configured():
        delivery.deliver(destination)


def fire(cluster, at, subject="node-1", summary="The node is lost.", kind="node_lost"):
    return Alert.objects.create(
        cluster=cluster, kind=kind, subject=subject, summary=summary, started_at=at - 15, fired_at=at
    )


def resolve(alert, at):
    Alert.objects.filter(pk=alert.pk).update(cleared_at=at - 1, resolved_at=at)


def health():
    return {each.name: each for each in outbox.health(COMMAND_LINE)}


def test_alertmanager_follows_an_alert_through_a_restart_a_relapse_and_its_cluster_s_deletion(
    cluster, configure, tmp_path, monkeypatch
):
    now = time.time()
    with Alertmanager(tmp_path) as alertmanager:
        configure(URL=URL, ALERTMANAGER_URL=alertmanager.url)
        lost = fire(cluster, now - 50)
        deliver()
        (alert,) = alertmanager.firing()
        labels = {"cluster": "c", "basis": "measured", "kind": "node_lost", "subject": "node-1"}
        assert alert["labels"] == labels | {"alertname": "TwinpathNodeLost", "severity": "critical"}
        assert alert["annotations"]["summary"] == "The node is lost."
        assert alert["generatorURL"].startswith(f"{URL}/clusters/c?since=")
        eventually(lambda: alertmanager.notified("firing"))

        alertmanager.stop()
        alertmanager.start()
        assert alertmanager.firing() == []
        Alert.objects.update(summary="The node is still lost.")
        Cluster.objects.update(simulated=True)
        monkeypatch.setattr(destinations.Alertmanager, "repeat_every_s", 0)
        deliver()
        (again,) = alertmanager.firing()
        assert again["fingerprint"] == alert["fingerprint"]
        assert again["annotations"]["summary"] == "The node is still lost."
        assert again["endsAt"] > alert["endsAt"]
        eventually(lambda: len(alertmanager.notified("firing")) == 2)

        resolve(lost, now - 40)
        deliver()
        assert alertmanager.firing() == []
        eventually(lambda: alertmanager.notified("resolved", **labels))

        second = fire(cluster, now - 30)
        deliver()
        resolve(second, now - 20)
        fire(cluster, now - 10, summary="The node is lost again.")
        deliver()
        assert [each["annotations"]["summary"] for each in alertmanager.firing()] == [
            "The node is lost again."
        ]

        clusters.delete(COMMAND_LINE, "c")
        deliver()
        assert alertmanager.firing() == []
    assert not Delivery.objects.exists()


def test_each_alertmanager_is_told_again_with_its_password_and_a_redirect_is_no_delivery(
    cluster, clock, configure, services
):
    first = services["other"]
    second = services["slack"]
    second.status = lambda body: 302
    with_password = first.url.replace("//", "//me:p%40ss@")
    configure(URL=URL, ALERTMANAGER_URL=f"{with_password}/prefix/, {second.url}")
    fire(cluster, clock.now)
    for _ in range(4):
        deliver()
        clock.now += 5
    assert first.requests == [("/prefix/api/v2/alerts", f"Basic {b64encode(b'me:p@ss').decode()}")] * 2
    assert health()["alertmanager-1"].waiting == 0
    assert health()["alertmanager-2"].waiting == 1
    assert "redirects" in health()["alertmanager-2"].error


def test_pagerduty_gets_one_page_that_resolves_and_every_message_links_to_the_incident(
    run, configure, services, client
):
    configure(
        URL=f"{URL}/",
        ALERT_AFTER_S="10",
        NOTIFY_URLS=f"{SLACK},{PAGERDUTY}",
        ALERT_WEBHOOK=services["other"].url,
    )
    for ttft in (SLOW_TTFT, GOOD_TTFT, SLOW_TTFT):
        run(ttft)
        deliver()
        deliver()

    opened, closed, reopened = services["pagerduty"].accepted
    assert [event["event_action"] for event in (opened, closed, reopened)] == [
        "trigger",
        "resolve",
        "trigger",
    ]
    assert opened["dedup_key"] == closed["dedup_key"] != reopened["dedup_key"]
    assert opened["payload"]["severity"] == "critical"
    assert opened["payload"]["summary"].startswith("[firing] c (measured): The mean TTFT is 9")
    link = opened["links"][0]["href"]
    query = parse_qs(urlsplit(link).query)
    assert link.startswith(f"{URL}/clusters/c?")
    assert int(query["since"][0]) < Alert.objects.last().started_at < int(query["until"][0])
    path = link.removeprefix(URL)
    assert parse_qs(urlsplit(client.get(path).url).query) == {"next": [path]}  # It outlasts signing in.

    messages = [body["attachments"][0] for body in services["slack"].accepted]
    assert [message["title"].split()[0] for message in messages] == ["[firing]", "[resolved]", "[firing]"]
    assert messages[0]["text"].endswith(link.replace("&", "&amp;"))
    assert services["other"].accepted[0]["alerts"][0]["url"] == link


@pytest.mark.parametrize("options", ["", "?blocks=yes", "?format=markdown"])
def test_a_name_stays_text_in_slack_and_a_simulated_cluster_says_so(
    cluster, clock, configure, services, options
):
    configure(URL=URL, NOTIFY_URLS=SLACK + options)
    cluster.simulated = True
    cluster.save()
    fire(cluster, clock.now, "<!here>", "<!channel> <@U1> <https://a.example|b> [c](https://a.example) *d*")
    deliver()
    (message,) = services["slack"].accepted
    assert "<" not in json.dumps(message)
    assert "&lt;!channel&gt;" in json.dumps(message)
    assert "(simulated)" in json.dumps(message)


def test_a_long_summary_fits_pagerduty(cluster, clock, configure, services):
    configure(URL=URL, NOTIFY_URLS=PAGERDUTY)
    fire(cluster, clock.now, summary="It fails. " * 200)
    deliver()
    (event,) = services["pagerduty"].accepted
    assert 1000 < len(event["payload"]["summary"]) <= 1024


def test_a_failing_destination_is_shown_loses_nothing_and_repeats_nothing_for_the_others(
    run, cluster, configure, services, log
):
    configure(
        URL=URL, ALERT_AFTER_S="10", NOTIFY_URLS=f"{PAGERDUTY} {SLACK}", ALERT_WEBHOOK=services["other"].url
    )
    services["slack"].status = lambda body: 404
    services["pagerduty"].shutdown()
    services["pagerduty"].server_close()
    for ttft in (SLOW_TTFT, GOOD_TTFT):
        run(ttft)
        deliver()
        deliver()
    assert {name: each.waiting for name, each in health().items()} == {
        "webhook": 0,
        "pagerduty-1": 1,
        "slack-2": 1,
    }
    page = str(alerts_page.layout(COMMAND_LINE, {}))
    assert page.index("HTTP Error 404") < page.index("Firing, then resolved")
    assert log.getvalue().count("takes no alerts") == 2
    assert "hidden" not in page + log.getvalue()

    services["slack"].status = lambda body: 200
    deliver()
    assert len(services["slack"].accepted) == 1
    assert health()["slack-2"].failing_since is None
    assert [body["alerts"][0]["state"] for body in services["other"].accepted] == ["firing", "resolved"]


def test_a_message_that_is_always_refused_does_not_block_the_next(cluster, clock, configure, services):
    configure(URL=URL, NOTIFY_URLS=PAGERDUTY)
    services["pagerduty"].status = lambda body: 400 if "node-1" in body["dedup_key"] else 200
    fire(cluster, clock.now, "node-1")
    fire(cluster, clock.now, "node-2")
    deliver()
    deliver()
    assert len(services["pagerduty"].accepted) == 1
    assert health()["pagerduty-1"].waiting == 1


@pytest.mark.django_db(transaction=True)
def test_a_slow_destination_holds_up_nothing_and_a_second_worker_leaves_it_alone(
    cluster, clock, configure, services
):
    may_answer = Event()
    services["pagerduty"].status = lambda body: may_answer.wait(15) and 200
    alert = fire(cluster, clock.now)
    configure(URL=URL, NOTIFY_URLS=PAGERDUTY)
    (slow,) = delivery.start()
    eventually(lambda: services["pagerduty"].requests)

    configure(URL=URL, NOTIFY_URLS=f"{PAGERDUTY} {SLACK}")
    deliver()
    resolve(alert, clock.now)
    deliver()
    assert len(services["slack"].accepted) == 2
    assert len(services["pagerduty"].requests) == 1

    may_answer.set()
    slow.join()
    deliver()
    assert [event["event_action"] for event in services["pagerduty"].accepted] == ["trigger", "resolve"]


def test_a_destination_is_taken_over_from_a_worker_that_died(cluster, clock, configure, services):
    configure(URL=URL, NOTIFY_URLS=SLACK)
    fire(cluster, clock.now)
    assert delivery._Claim(*destinations.configured()).take()
    deliver()
    assert services["slack"].accepted == []
    clock.now += delivery.CLAIM_S
    deliver()
    assert len(services["slack"].accepted) == 1


def test_a_new_destination_hears_only_what_fires_now_and_a_removed_one_is_forgotten(
    run, clock, configure, services
):
    configure(URL=URL, ALERT_AFTER_S="10", NOTIFY_URLS=PAGERDUTY)
    services["pagerduty"].status = lambda body: 500
    for ttft in (SLOW_TTFT, GOOD_TTFT, SLOW_TTFT):
        run(ttft)
    deliver()
    configure(URL=URL, NOTIFY_URLS=SLACK)
    deliver()
    assert [body["attachments"][0]["title"] for body in services["slack"].accepted] == [
        "[firing] c (measured): slo ttft"
    ]
    tasks.expire_old_data()
    assert Delivery.objects.count() == 3
    clock.now += outbox.FORGET_AFTER_S + 1
    tasks.expire_old_data()
    assert Delivery.objects.count() == 1


def test_the_command_sends_a_test_page_resolves_it_and_says_which_destination_failed(configure, services):
    assert CliRunner().invoke(app, ["alerts", "test"]).exit_code == 2
    configure(URL=URL, NOTIFY_URLS=f"{SLACK} {PAGERDUTY}")
    services["slack"].status = lambda body: 403
    result = CliRunner().invoke(app, ["alerts", "test"])
    assert result.exit_code == 1
    assert result.output == "slack-1: failed: HTTP Error 403\npagerduty-2: delivered\n"

    services["slack"].status = lambda body: 200
    assert CliRunner().invoke(app, ["alerts", "test", "--resolve"]).exit_code == 0
    opened, closed = services["pagerduty"].accepted
    assert (closed["event_action"], closed["dedup_key"]) == ("resolve", opened["dedup_key"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("NOTIFY_URLS", "nowhere://hidden"),
        ("NOTIFY_URLS", "slack://hidden"),
        ("NOTIFY_URLS", f"{SLACK}, hidden"),
        ("NOTIFY_URLS", f"{SLACK},{SLACK}"),
        ("NOTIFY_URLS", f"{PAGERDUTY}?region=hidden"),
        ("NOTIFY_URLS", f"{PAGERDUTY}?dedup=one"),
        ("ALERTMANAGER_URL", "me:hidden@alertmanager.example:9093"),
        ("ALERTMANAGER_URL", "http://me:hidden/x@alertmanager.example"),
        ("ALERTMANAGER_URL", "http://me:1/hidden@alertmanager.example"),
        ("ALERTMANAGER_URL", "http://me:hidden@one.example,two.example"),
        ("ALERTMANAGER_URL", "http://me:hidden@alertmanager.example:99999"),
        ("ALERT_WEBHOOK", "https:///hidden"),
        ("URL", "https://me:hidden@twinpath.example"),
        ("URL", "https://twinpath.example/below"),
    ],
)
def test_a_bad_url_is_refused_without_its_secret(monkeypatch, log, name, text):
    monkeypatch.setenv(f"TWINPATH_{name}", text)
    with pytest.raises(InputError, match=f"TWINPATH_{name}") as refusal:
        Environment.read()
    assert "hidden" not in str(refusal.value) + log.getvalue()


def test_production_needs_its_public_address_for_links_and_a_url_keeps_its_own_commas(monkeypatch):
    two_channels = f"{SLACK}?to=a,b"
    monkeypatch.setenv("TWINPATH_NOTIFY_URLS", f"{two_channels},{PAGERDUTY}\n")
    assert Environment.read().notify_urls == [two_channels, PAGERDUTY]
    monkeypatch.setenv("DATABASE_URL", "postgresql://db/x")
    monkeypatch.setenv("TWINPATH_SECRET_KEY", "k" * 40)
    monkeypatch.setenv("TWINPATH_ALLOWED_HOSTS", "twinpath.example")
    with pytest.raises(InputError, match="need TWINPATH_URL"):
        Environment.read()


@pytest.mark.django_db(transaction=True)
def test_an_upgrade_keeps_what_the_webhook_has_yet_to_hear_and_repeats_nothing(
    cluster, clock, configure, services
):
    old_models = MigrationExecutor(connection).migrate([("alerts", "0003_worst_moment")]).apps
    for subject, resolved_at, undelivered in [
        ("heard", None, False),
        ("unheard", None, True),
        ("over", 3, False),
        ("over-unheard", 3, True),
    ]:
        old_models.get_model("alerts", "Alert").objects.create(
            cluster_id=cluster.pk,
            kind="node_lost",
            subject=subject,
            started_at=1,
            fired_at=2,
            resolved_at=resolved_at,
            undelivered=undelivered,
        )
    executor = MigrationExecutor(connection)
    executor.migrate(executor.loader.graph.leaf_nodes())

    configure(ALERT_WEBHOOK=services["other"].url)
    deliver()
    resolve(Alert.objects.get(subject="heard"), 4)
    deliver()
    told = [
        [(alert["subject"], alert["state"]) for alert in body["alerts"]]
        for body in services["other"].accepted
    ]
    assert told == [[("unheard", "firing"), ("over-unheard", "resolved")], [("heard", "resolved")]]
