"""Each of the soak's checks passes a sound record, and fails one that has been doctored."""

import json
from collections import Counter

import pytest

from benchmarks.soak import describe_failures, verdicts_on
from benchmarks.soaking.clients import OUTPUT_TOKENS, judge_answer
from benchmarks.soaking.record import (
    ClientRequest,
    Exit,
    Footprint,
    Outage,
    PlanSighting,
    PolicyWrite,
    Record,
    RequestOutcome,
    SampleId,
    SentSample,
    StoredPolicy,
    WriteOutcome,
)
from benchmarks.soaking.schedule import LONG_PAUSE_S, NEVER_KILLED, ROUND, Action, Fault, Kind, draw_faults

RATES = {1: 100.0, 2: 250.0, 3: 900.0}
MB = 10**6


def outage(kind, target, began_at):
    return Outage(Fault(kind, Action.KILL, target, 0, 2), began_at, began_at + 2)


def sample_id(sequence):
    return SampleId("node", "boot", sequence)


def history_of(*sequences):
    return {"nodes": len(sequences), "bytes": sum(RATES[sequence] for sequence in sequences)}


@pytest.fixture
def record():
    """The record has what faults may do: a cut stream, unsure writes, a refused start, a step in memory."""
    changes = [StoredPolicy(2, 11), StoredPolicy(3, 12), StoredPolicy(4, 14)]
    return Record(
        outages=[outage(Kind.DECODE, "d0", 100), outage(Kind.POSTGRES, "postgres", 200)]
        + [outage(Kind.REDIS, "redis", 1000)] * 100,
        exits=[Exit("web-0", 2, started_at=199, at=201)],
        samples={
            sample_id(sequence): SentSample(sequence, {"nodes": 1, "bytes": rate}, 1, is_acknowledged=True)
            for sequence, rate in RATES.items()
        },
        history=history_of(1, 2, 3),
        writes=[
            PolicyWrite(11, 1, WriteOutcome.ACKNOWLEDGED, revision=2),
            PolicyWrite(12, 2, WriteOutcome.ACKNOWLEDGED, revision=3, if_match=2),
            PolicyWrite(13, 3, WriteOutcome.REFUSED, if_match=2),
            PolicyWrite(14, 4, WriteOutcome.UNKNOWN),
            PolicyWrite(15, 5, WriteOutcome.UNKNOWN),
        ],
        revisions=[StoredPolicy(1, None), *changes],
        audited=changes,
        plans={"the API": [PlanSighting(1, 1), PlanSighting(1, 2), PlanSighting(3, 3)]},
        requests=[ClientRequest(1, 2, RequestOutcome.SERVED), ClientRequest(99, 101, RequestOutcome.CUT)],
        footprints={
            "gateway": [Footprint(50 * MB, 5)] * 10
            + [Footprint(100 * MB, 20)] * 20
            + [Footprint(104 * MB, 20)] * 20
        },
    )


def failures(record):
    return {
        each.name: [one.what for one in each.violations] for each in verdicts_on(record) if each.violations
    }


def store_and_audit(record, beta_s):
    record.revisions.append(StoredPolicy(5, beta_s))
    record.audited.append(StoredPolicy(5, beta_s))


def lose_the_second_sample_before_it_is_sent(record):
    del record.samples[sample_id(2)]
    record.history = history_of(1, 3)


def leave_a_sample_unanswered(record):
    record.samples[sample_id(3)].is_acknowledged = False
    record.history = history_of(1, 2)


def lose_an_acknowledged_write(record):
    record.writes.append(PolicyWrite(16, 6, WriteOutcome.ACKNOWLEDGED, revision=5))


def overwrite_unseen(record):
    record.writes.append(PolicyWrite(16, 6, WriteOutcome.ACKNOWLEDGED, revision=5, if_match=3))
    store_and_audit(record, 16)


def add_request(outcome, began_at):
    return lambda record: record.requests.append(ClientRequest(began_at, began_at + 2, outcome))


def leak_a_little_each_second(record):
    record.footprints["gateway"] = [Footprint(98 * MB + 0.2 * MB * second, 20) for second in range(50)]


def end_with(footprint):
    return lambda record: record.footprints["gateway"].extend([footprint] * 12)


DOCTORED = {
    "a lost sample": ("Samples", "adds up", lambda record: record.history.update(history_of(1, 3))),
    "a doubled sample": ("Samples", "adds up", lambda record: record.history.update(history_of(1, 2, 2, 3))),
    "one lost, one doubled": ("Samples", "bytes", lambda record: record.history.update(history_of(1, 1, 3))),
    "a gap in a spool": ("Samples", "the spool lost", lose_the_second_sample_before_it_is_sent),
    "a stuck sample": ("Samples", "never acknowledged", leave_a_sample_unanswered),
    "no sample": ("Samples", "no sample", lambda record: record.samples.clear()),
    "a lost write": ("Policy writes", "revisions []", lose_an_acknowledged_write),
    "a doubled write": ("Policy writes", "[2, 5]", lambda record: store_and_audit(record, 11)),
    "a doubled unknown write": ("Policy writes", "[4, 5]", lambda record: store_and_audit(record, 14)),
    "a refused write that is kept": ("Policy writes", "[5]", lambda record: store_and_audit(record, 13)),
    "If-Match ignored": ("Policy writes", "had not seen", overwrite_unseen),
    "a 500": (
        "Policy writes",
        "error",
        lambda record: record.writes.append(PolicyWrite(9, 9, WriteOutcome.ERROR)),
    ),
    "a missing revision": ("Policy writes", "a gap", lambda record: record.revisions.pop(0)),
    "an unaudited change": ("Policy writes", "lacks", lambda record: record.audited.pop()),
    "a doubled entry": ("Policy writes", "too many", lambda record: record.audited.append(record.audited[0])),
    "no write": ("Policy writes", "no write", lambda record: record.writes.clear()),
    "an older plan": (
        "Plans",
        "2 after plan 3",
        lambda record: record.plans["the API"].append(PlanSighting(2, 4)),
    ),
    "no new plan": ("Plans", "never had", lambda record: record.plans["the API"].pop()),
    "a failure during a fault": ("Requests", "failed", add_request(RequestOutcome.FAILED, 99)),
    "a wrong answer during a fault": ("Requests", "garbled", add_request(RequestOutcome.GARBLED, 99)),
    "a stream cut by another fault": ("Requests", "cut", add_request(RequestOutcome.CUT, 199)),
    "no request": ("Requests", "no request", lambda record: record.requests.clear()),
    "a leak": ("Memory of gateway", "(+7.0%)", leak_a_little_each_second),
    "a leap in memory": ("Memory of gateway", "106.0 MB", end_with(Footprint(106 * MB, 20))),
    "a leak of sockets": ("Memory of gateway", "31 open", end_with(Footprint(100 * MB, 31))),
    "a crash": ("Crashes", "status 1", lambda record: record.exits.append(Exit("clock", 1, 199, 201))),
    "an agent that gives up": (
        "Crashes",
        "agent-p0",
        lambda record: record.exits.append(Exit("agent-p0", 2, 199, 201)),
    ),
    "a needless refusal": (
        "Crashes",
        "status 2",
        lambda record: record.exits.append(Exit("clock", 2, 99, 101)),
    ),
    "no recovery": (
        "Recovery after the last fault",
        "it works",
        lambda record: record.unrecovered.append("it works"),
    ),
}


def test_a_sound_record_passes(record):
    assert failures(record) == {}


@pytest.mark.parametrize(("check", "words", "doctor"), DOCTORED.values(), ids=DOCTORED)
def test_a_doctored_record_fails_its_own_check_alone(record, check, words, doctor):
    doctor(record)
    found = failures(record)
    assert list(found) == [check]
    assert words in " ".join(found[check])


def test_a_failure_is_printed_with_the_faults_around_it(record):
    record.requests.append(ClientRequest(203, 204, RequestOutcome.FAILED, "502"))
    assert describe_failures(verdicts_on(record), record.outages) == [
        "Requests, at 104.0 s: a request failed: 502",
        "    kill postgres from 100.0 to 102.0 s",
    ]


def answer_of(tokens):
    return json.dumps({"choices": [{"logprobs": {"tokens": ["a"] * tokens}}]})


WHOLE = answer_of(OUTPUT_TOKENS)
ERROR = json.dumps({"error": {"message": "d0 is lost"}})


@pytest.mark.parametrize(
    ("events", "outcome"),
    [
        ([answer_of(1), answer_of(OUTPUT_TOKENS - 1), "[DONE]"], RequestOutcome.SERVED),
        ([answer_of(1), ERROR], RequestOutcome.CUT),
        ([ERROR], RequestOutcome.FAILED),
        ([answer_of(1), WHOLE, "[DONE]"], RequestOutcome.GARBLED),
        ([answer_of(1), "[DONE]"], RequestOutcome.GARBLED),
        ([WHOLE], RequestOutcome.GARBLED),
    ],
)
def test_a_stream_is_served_only_if_it_has_each_token_once_and_an_end(events, outcome):
    body = "".join(f"data: {event}\n\n" for event in events).encode()
    assert judge_answer(200, body, is_stream=True)[0] is outcome


def test_an_unstreamed_answer_is_judged_by_its_status_and_its_tokens():
    assert judge_answer(200, WHOLE.encode(), is_stream=False)[0] is RequestOutcome.SERVED
    assert judge_answer(200, answer_of(1).encode(), is_stream=False)[0] is RequestOutcome.GARBLED
    assert judge_answer(502, ERROR.encode(), is_stream=False)[0] is RequestOutcome.FAILED


@pytest.mark.parametrize("seed", range(3))
def test_a_seed_gives_one_schedule_that_hits_every_kind_and_spares_the_measured(seed):
    faults = draw_faults(200, seed)
    assert draw_faults(ROUND, seed) == faults[:ROUND] != draw_faults(ROUND, seed + 1)
    assert len({(fault.kind, fault.action) for fault in faults[:ROUND]}) == 2 * len(Kind)
    assert Counter(fault.kind for fault in faults if fault.outage_s == LONG_PAUSE_S) == Counter(Kind)
    assert not any(fault.action is Action.KILL and fault.target in NEVER_KILLED for fault in faults)
