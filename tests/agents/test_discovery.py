"""Engines come and go."""

import json
from functools import partial
from threading import Event

import pytest

from agents.collectors import timed
from agents.node import discovery
from agents.node.agent import NodeAgent
from agents.node.discovery import Target
from agents.node.engines import Engines
from agents.node.roster import Roster
from tests.exporters import vllm
from twin import InputError
from twin.specs.sample import EngineSample


def states(roster, now, **answering):
    """`a=True` lists the address `a`, and has it answer."""
    members = roster.update([Target(address, "decode") for address in answering], now)
    samples = [m.sample([EngineSample()] if answering.get(m.address) else None, 0, "", now) for m in members]
    return {sample.name.removeprefix("x-decode-"): sample.state for sample in samples}


def test_a_rolling_replacement_keeps_names_and_is_never_stale():
    roster = Roster("x")
    assert states(roster, 0, a=True, b=True) == {"0": "ready", "1": "ready"}
    assert states(roster, 5, a=False, b=True) == {"0": "ready", "1": "ready"}
    assert states(roster, 10, b=True) == {"0": "retired", "1": "ready"}
    assert states(roster, 20, b=True, c=False) == {"0": "starting", "1": "ready"}
    assert states(roster, 600, b=True, c=False)["0"] == "starting"
    assert states(roster, 601, c=True, d=True) == {"0": "ready", "1": "ready"}


def test_a_listed_engine_that_falls_silent_is_stale():
    roster = Roster("x")
    states(roster, 0, a=True, b=False)
    assert states(roster, 2000, a=False, b=False) == {"0": "stale", "1": "stale"}


def test_in_a_surge_the_newcomer_takes_the_name_once_the_old_one_has_gone():
    roster, old, new = Roster("x"), Target("a", "decode", "d0"), Target("b", "decode", "d0")
    for now, targets in enumerate([[old], [old, new], [new], [new]]):
        live = {
            member.name: member.address for member in roster.update(targets, now) if member.retired_at is None
        }
    assert live == {"d0": "b"}


def test_a_file_sd_list_is_followed_and_its_last_good_state_stands(write, exporter):
    def listing(engine):
        return json.dumps([{"targets": [engine.address], "labels": {"role": "Decode", "name": "d0"}}])

    def instances():
        agent.sample("boot", 1, 0, 3)
        sample = agent.sample("boot", 2, 1, 3)
        return [(i.name, i.role, i.engines[0].waiting) for i in sample.instances], sample.collectors[
            "list"
        ].state

    path = write("engines.json", listing(exporter(vllm(waiting=1))))
    agent = NodeAgent(None, Engines("x", [], {"list": partial(discovery.from_file, path, None)}, 1))
    assert instances() == ([("d0", "decode", 1)], "ok")
    path.write_text('[{"targets": [')
    assert instances() == ([("d0", "decode", 1)], "failed")
    path.write_text(listing(exporter(vllm(waiting=2))))
    assert instances() == ([("d0", "decode", 2)], "ok")


def test_a_dns_name_stands_for_its_addresses():
    found = discovery.from_dns(discovery.fixed("prefill=http://localhost:8000/metrics", None))
    assert found == [Target("http://127.0.0.1:8000/metrics", "prefill")]


@pytest.mark.parametrize("text", ["127.0.0.1:8000", "file:///tmp/x", "a b=http://127.0.0.1"])
def test_a_bad_address_is_refused(text):
    with pytest.raises(InputError, match="http://"):
        discovery.fixed(text, None)


def test_a_collector_that_hangs_fails_alone_and_is_not_started_twice(monkeypatch):
    monkeypatch.setattr(timed, "LIMIT_S", 0)
    release, calls = Event(), []
    hung, well = timed.Timed(lambda: calls.append(1) or release.wait()), timed.Timed(lambda: 7)
    for _ in range(2):
        timed.read_together([well, hung], 0.3)
    assert (hung.health.state, well.value, calls) == ("failed", 7, [1])
    release.set()
