"""Draws the faults of a soak from its seed."""

import random
from collections.abc import Iterator
from enum import StrEnum
from itertools import count, islice, product
from typing import NamedTuple

MEAN_GAP_S = 1.5
SHORT_OUTAGE_S = (0.2, 4.0)
LONG_PAUSE_S = 33.0
"""This outlasts the 18 s after which a gateway gives up on an engine, and an agent's 30 s for an answer."""


class Kind(StrEnum):
    WEB = "web"
    WORKER = "worker"
    CLOCK = "clock"
    REDIS = "redis"
    POSTGRES = "postgres"
    AGENT = "agent"
    PREFILL = "prefill"
    DECODE = "decode"


class Action(StrEnum):
    KILL = "kill"
    PAUSE = "pause"


TARGETS = {
    Kind.WEB: ["web-0", "web-1"],
    Kind.WORKER: ["worker-0", "worker-1"],
    Kind.CLOCK: ["clock"],
    Kind.REDIS: ["redis"],
    Kind.POSTGRES: ["postgres"],
    Kind.AGENT: ["agent-p0", "agent-p1", "agent-d0", "agent-d1"],
    Kind.PREFILL: ["p0", "p1"],
    Kind.DECODE: ["d0", "d1"],
}
ENGINE_KINDS = (Kind.PREFILL, Kind.DECODE)
NEVER_KILLED = ("gateway", "web-1", "worker-1", "agent-p1")
"""A restart would hide a leak, so memory is measured in these processes, which live throughout."""
ROUND = len(Kind) * len(Action)
"""A round of this many faults kills and pauses each kind once."""


class Fault(NamedTuple):
    kind: Kind
    action: Action
    target: str
    due_s: float
    """The fault is due this long after the first. It waits if its target is still under another."""
    outage_s: float


def draw_faults(faults: int, seed: int) -> list[Fault]:
    """Return the seed's first faults, so a shorter soak is the beginning of a longer one."""
    return list(islice(_endless_faults(random.Random(seed)), faults))


def _endless_faults(chance: random.Random) -> Iterator[Fault]:
    """From the second round on, one kind in each round has a long pause, until every kind has had one."""
    long_pauses = dict(enumerate(chance.sample(list(Kind), len(Kind)), start=1))
    due_s = 0.0
    for round_number in count():
        for kind, action in chance.sample(list(product(Kind, Action)), ROUND):
            targets = TARGETS[kind]
            if action is Action.KILL:
                targets = [name for name in targets if name not in NEVER_KILLED]
            is_long = action is Action.PAUSE and long_pauses.get(round_number) is kind
            outage_s = LONG_PAUSE_S if is_long else chance.uniform(*SHORT_OUTAGE_S)
            yield Fault(kind, action, chance.choice(targets), due_s, outage_s)
            due_s += chance.uniform(0, 2 * MEAN_GAP_S)
