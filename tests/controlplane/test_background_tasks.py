"""The control plane's background tasks outlive their failures, and say what has failed."""

import asyncio
from threading import Event
from types import SimpleNamespace

import pytest
from celery import Celery
from django.db import OperationalError

from controlplane import clock, tasks
from controlplane.alerts import delivery
from controlplane.alerts.models import DestinationState
from controlplane.alerts.webhook import Webhook
from controlplane.sockets import agent, base, database, feed, writer


def failing(error):
    def fail(*_arguments):
        raise error

    return fail


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 60))


async def events_until_closed(socket):
    """Connect to the socket, and return what it sends."""
    incoming = asyncio.Queue()
    incoming.put_nowait({"type": "websocket.connect"})
    sent = []

    async def send(event):
        sent.append(event)
        if event["type"] == "websocket.close":
            incoming.put_nowait({"type": "websocket.disconnect", "code": 1006})

    await socket({"type": "websocket", "headers": []}, incoming.get, send)
    return sent


def test_an_agent_that_connects_during_an_outage_is_told_to_try_again(monkeypatch):
    monkeypatch.setattr(agent.tokens, "authenticate", failing(OperationalError()))
    accept, close = run(events_until_closed(agent.AgentSocket()))
    assert accept["type"] == "websocket.accept"
    assert (close["code"], close["reason"]) == (1013, "the database does not answer; try again")


def test_the_feed_outlives_a_failed_poll_and_a_socket_that_fails_to_follow_it_is_closed(monkeypatch, caplog):
    polls = iter([failing(KeyError("the first poll"))])
    monkeypatch.setattr(feed, "_read_versions", lambda: next(polls, dict)())
    monkeypatch.setattr(feed, "_read_token_ids", frozenset)
    monkeypatch.setattr(feed, "RETRY_INTERVAL_S", 0)
    monkeypatch.setattr(base, "change_feed", feed.ChangeFeed())

    class BrokenSocket(base.Socket):
        async def connect(self):
            await self.accept()
            self.follow_feed()

        async def on_change(self, snapshot):
            raise KeyError("the change")

    _, close = run(events_until_closed(BrokenSocket()))
    assert close["code"] == 1013
    assert "the first poll" in caplog.text
    assert "the change" in caplog.text


def test_queries_that_queued_behind_an_unanswered_one_fail_without_waiting_their_turn():
    all_have_queued = Event()
    calls = []

    def unanswered():
        calls.append("unanswered")
        all_have_queued.wait(60)
        raise OperationalError

    async def ask():
        queued = asyncio.gather(*(database.query(unanswered) for _ in range(5)), return_exceptions=True)
        await asyncio.sleep(0)
        all_have_queued.set()
        assert [type(each) for each in await queued] == [OperationalError] * 5
        await database.query(calls.append, "later")

    run(ask())
    assert calls == ["unanswered", "later"]


def test_a_failed_commit_fails_each_of_its_sockets_and_the_next_goes_on(monkeypatch):
    stored = []
    outcomes = iter([failing(OperationalError())])
    monkeypatch.setattr(writer, "store", lambda batch: next(outcomes, stored.extend)(batch))

    samples = writer.SampleWriter()

    def store(sample):
        return samples.store(lambda: [sample])

    async def write():
        failures = await asyncio.gather(store(1), store(2), return_exceptions=True)
        leaving = asyncio.create_task(store(3))
        unreadable = asyncio.create_task(samples.store(failing(KeyError())))
        staying = asyncio.create_task(store(4))
        await asyncio.sleep(0)
        leaving.cancel()
        await staying
        return [*failures, unreadable.exception()]

    assert [type(each) for each in run(write())] == [OperationalError, OperationalError, KeyError]
    assert stored == [3, 4]


def test_a_destination_that_fails_in_an_unforeseen_way_is_shown_as_failing(db, monkeypatch, caplog):
    monkeypatch.setattr(Webhook, "repeat_every_s", 1)
    monkeypatch.setattr(Webhook, "send", failing(KeyError("the address's secret")))
    delivery.deliver(Webhook("http://127.0.0.1/hook"))
    assert DestinationState.objects.get().error == "sending failed with KeyError"
    assert "secret" not in caplog.text


def test_a_table_that_cannot_be_expired_does_not_keep_the_others_from_it(db, monkeypatch, caplog):
    expired = []
    monkeypatch.setattr(tasks.telemetry, "expire", failing(KeyError("telemetry")))
    monkeypatch.setattr(tasks.incidents, "expire", expired.append)
    tasks.expire_old_data()
    assert expired
    assert "some old data cannot be deleted" in caplog.text


def test_a_task_that_the_database_fails_is_logged_and_gives_no_heartbeat(
    db, configure, tmp_path, monkeypatch, caplog
):
    heartbeat = tmp_path / "heartbeat"
    configure(HEARTBEAT=str(heartbeat))
    with monkeypatch.context() as patch:
        patch.setattr(delivery, "start", failing(OperationalError()))
        tasks.deliver_alerts()
    assert [record.name for record in caplog.records] == ["controlplane.celery"]
    assert not heartbeat.exists()

    tasks.tick_every_cluster()
    assert heartbeat.exists()


def test_a_task_with_a_fault_of_its_own_still_fails(monkeypatch):
    monkeypatch.setattr(delivery, "start", failing(KeyError("the fault")))
    with pytest.raises(KeyError, match="the fault"):
        tasks.deliver_alerts()


@pytest.mark.parametrize(("messages", "left"), [(3, 3), (4, 0)])
def test_the_clock_empties_a_queue_that_no_worker_takes_from(tmp_path, monkeypatch, messages, left):
    monkeypatch.setattr(clock, "MAX_MESSAGES", 3)
    folders = {name: str(tmp_path) for name in ("data_folder_in", "data_folder_out")}
    app = Celery(set_as_current=False, broker="filesystem://localhost")
    app.conf.broker_transport = "controlplane.broker:AtomicFileTransport"
    app.conf.broker_transport_options = folders | {"control_folder": str(tmp_path / "control")}
    for _ in range(messages):
        app.send_task("tick", queue="ticks")
    clock.Clock(app, lazy=True).purge_long_queues()
    assert len(list(tmp_path.glob("*.ticks.msg"))) == left


def test_the_clock_starts_one_tick_a_second_just_after_the_samples_are_stored(monkeypatch):
    beat = clock.Clock(Celery(set_as_current=False), lazy=True)

    def is_due_at(now):
        monkeypatch.setattr(clock.time, "time", lambda: now)
        return beat.is_due(SimpleNamespace(name="tick"))

    answers = [is_due_at(now) for now in (100.75, 101.5, 102, 102.5, 90.75)]
    assert answers == [(True, 1), (False, 0.25), (True, 0.75), (False, 0.25), (True, 1)]
