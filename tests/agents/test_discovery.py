"""Engines come and go."""

import json
from functools import partial
from threading import Event

import pytest

from agents.collectors import collector
from agents.node import discovery
from agents.node.agent import NodeAgent
from agents.node.discovery import EngineTarget
from agents.node.engines import EngineMonitor
from agents.node.instances import InstanceRegistry
from tests.exporters import vllm
from twin import InputError
from twin.specs.sample import EngineSample


def states(registry, now, **answering):
    """`a=True` lists the address `a`, and has it answer."""
    instances = registry.update([EngineTarget(address, "decode") for address in answering], now)
    samples = [
        each.sample(now, [EngineSample()] if answering.get(each.address) else None) for each in instances
    ]
    return {sample.name.removeprefix("x-decode-"): sample.state for sample in samples}


def test_a_rolling_replacement_keeps_names_and_is_never_stale():
    registry = InstanceRegistry("x")
    assert states(registry, 0, a=True, b=True) == {"0": "ready", "1": "ready"}
    assert states(registry, 5, a=False, b=True) == {"0": "ready", "1": "ready"}
    assert states(registry, 10, b=True) == {"0": "retired", "1": "ready"}
    assert states(registry, 20, b=True, c=False) == {"0": "starting", "1": "ready"}
    assert states(registry, 600, b=True, c=False)["0"] == "starting"
    assert states(registry, 601, c=True, d=True) == {"0": "ready", "1": "ready"}


def test_a_listed_engine_that_falls_silent_is_stale():
    registry = InstanceRegistry("x")
    states(registry, 0, a=True, b=False)
    assert states(registry, 2000, a=False, b=False) == {"0": "stale", "1": "stale"}


def test_in_a_surge_the_newcomer_takes_the_name_once_the_old_one_has_gone():
    registry, old, new = (
        InstanceRegistry("x"),
        EngineTarget("a", "decode", "d0"),
        EngineTarget("b", "decode", "d0"),
    )
    for now, targets in enumerate([[old], [old, new], [new], [new]]):
        live = {
            instance.name: instance.address
            for instance in registry.update(targets, now)
            if instance.retired_at is None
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
    agent = NodeAgent(None, EngineMonitor("x", [], {"list": partial(discovery.from_file, path, None)}, 1))
    assert instances() == ([("d0", "decode", 1)], "ok")
    path.write_text('[{"targets": [')
    assert instances() == ([("d0", "decode", 1)], "failed")
    path.write_text(listing(exporter(vllm(waiting=2))))
    assert instances() == ([("d0", "decode", 2)], "ok")


def test_a_dns_name_stands_for_its_addresses():
    found = discovery.from_dns(discovery.from_option("prefill=http://localhost:8000/metrics", None))
    assert found == [EngineTarget("http://127.0.0.1:8000/metrics", "prefill")]


@pytest.mark.parametrize("text", ["127.0.0.1:8000", "file:///tmp/x", "a b=http://127.0.0.1"])
def test_a_bad_address_is_refused(text):
    with pytest.raises(InputError, match="http://"):
        discovery.from_option(text, None)


def test_a_collector_that_hangs_fails_alone_and_is_not_started_twice(monkeypatch):
    monkeypatch.setattr(collector, "TIMEOUT_S", 0)
    release, calls = Event(), []
    hung, well = (
        collector.Collector(lambda: calls.append(1) or release.wait()),
        collector.Collector(lambda: 7),
    )
    for _ in range(2):
        collector.read_together([well, hung], 0.3)
    assert (hung.health.state, well.value, calls) == ("failed", 7, [1])
    release.set()


def test_a_role_label_that_names_no_role_is_reported_once(tmp_path, caplog):
    path = tmp_path / "engines.yaml"
    path.write_text("- {targets: ['127.0.0.1:8100'], labels: {role: decoder.}}")
    for _ in range(2):
        assert [target.role for target in discovery.from_file(path, "prefill")] == ["prefill"]
    [message] = caplog.messages
    assert "role=decoder. is ignored" in message
