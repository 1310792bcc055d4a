"""The quick reader of samples accepts nothing that Pydantic refuses, and reads the same values."""

import json
import weakref
from copy import deepcopy
from pathlib import Path

import msgspec
import pytest
from pydantic import ValidationError

from benchmarks.fleet import readings_json, sample_json
from twin.specs.messages import Samples
from twin.specs.quick_samples import read_message, unpack
from twin.specs.sample import Sample
from twin.telemetry.arrivals import SUMMED_AT_ONCE, Arrival
from twin.telemetry.cluster_state import ClusterState, Status
from twin.telemetry.stored_aggregates import encode_aggregate
from twin.telemetry.stored_state import decode_state, decode_status, encode_state, split

STORED = json.loads((Path(__file__).with_name("stored_telemetry") / "b8bfca5.json").read_text())
ODD_VALUES = [None, True, -1, 0, 1.5, 2**53, 2**64, 2**67, 1e19, "", "1", "a\n", "a\0", "é" * 301, [], {}]


def message(*samples):
    return json.dumps({"type": "samples", "samples": samples}, separators=(",", ":"))


def places_in(document):
    """Yield each container with each of its keys. Of a list, only the first item is visited."""
    keys = list(document) if isinstance(document, dict) else range(len(document))[:1]
    for key in keys:
        yield document, key
        if isinstance(document[key], dict | list):
            yield from places_in(document[key])


def test_whatever_the_quick_reader_accepts_pydantic_reads_alike():
    sample = Sample.model_validate(deepcopy(STORED["sample"])).model_dump(mode="json")
    accepted = 0
    for container, key in places_in(sample):
        usual = container[key]
        for value in ODD_VALUES:
            container[key] = value
            if quick := read_message(message(sample)):
                [(read, packed)] = quick
                [expected] = Samples.model_validate_json(message(sample)).samples
                assert (
                    msgspec.to_builtins(read) == msgspec.to_builtins(unpack(packed)) == expected.model_dump()
                )
                accepted += 1
        container[key] = usual
    assert accepted > 200


@pytest.mark.parametrize(
    "change",
    [
        {"reads": {"a b": {"bytes_per_s": 1, "busy": 1}}},
        {"nodes": [{"name": "a"}] * 2049},
        {"taken_at": 1e999},
    ],
)
def test_limits_on_keys_and_lengths_hold_too(change):
    text = message(STORED["sample"] | change)
    assert read_message(text) is None
    with pytest.raises(ValidationError):
        Samples.model_validate_json(text)


def test_each_sample_of_a_batch_is_packed_by_itself():
    samples = [STORED["sample"] | {"sequence": number} for number in (1, 2, 3)]
    assert [Sample.unpack(packed).sequence for _, packed in read_message(message(*samples))] == [1, 2, 3]


def test_a_batch_of_quick_samples_gives_the_state_of_the_same_models_one_by_one():
    roles = ["prefill", "decode", "colocated", None]
    texts = {
        f"n{number}": sample_json(1, 100, readings_json(f"n{number}", roles[number % 4]))
        for number in range(110)
    }
    models = {name: Sample.model_validate_json(text) for name, text in texts.items()}
    one_by_one = ClusterState()
    for name, model in models.items():
        one_by_one.add(name, model, 100)
    at_once = ClusterState()
    at_once.add_all(Arrival(name, unpack(model.pack()), 100) for name, model in models.items())
    assert (at_once.nodes, at_once.instances) == (one_by_one.nodes, one_by_one.instances)
    assert encode_aggregate(at_once.seconds[99]) == pytest.approx(encode_aggregate(one_by_one.seconds[99]))


def test_a_state_of_an_earlier_version_is_stored_again_whole_and_as_pydantic_reads_it():
    state = decode_state(json.dumps(STORED["state"]))
    assert state.instances["d0"].step_times
    stored = encode_state(state)
    for reread in decode_state(stored), ClusterState.model_validate_json(stored):
        assert reread.model_dump() == state.model_dump()
    status = state.status(100).model_dump_json()
    assert decode_status(split(status), Status) == Status.model_validate_json(status)


def test_a_long_backlog_is_summed_without_keeping_its_samples_in_memory():
    alive = []

    def arrivals():
        for second in range(1, 500):
            sample = Sample(boot_id="b", sequence=second, taken_at=second, interval_s=1, queued={"reads": 2})
            alive.append(weakref.ref(sample))
            assert sum(each() is not None for each in alive) <= SUMMED_AT_ONCE + 1
            yield Arrival("gateway", sample, second)

    for_history = ClusterState().add_all(arrivals())
    assert [each.queued["reads"].value for each in for_history.values()] == [2] * 499
