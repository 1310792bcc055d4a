"""Several gateways can serve one cluster. Each reports what it has placed, and counts what the others have.

A report is a second or two old. So the others' load never counts as more than their fair share of an engine:
a gateway can always place its own share, and the others then see that and make room.
"""

from collections import defaultdict
from collections.abc import Sequence

from twin.scheduling.engine_map import EngineId
from twin.scheduling.ledger import Ledger, PeerLoad
from twin.specs.plan import Plan
from twin.specs.sample import PlacedLoad


def own_loads(ledger: Ledger) -> list[PlacedLoad]:
    """Return what this ledger's dispatcher has placed, on each engine that has any of it."""
    return [
        PlacedLoad(
            instance=engine.id.instance,
            rank=engine.id.rank,
            requests=engine.requests - engine.of_peers.requests,
            tokens=engine.tokens - engine.of_peers.tokens,
            prompt_tokens=engine.prompt_tokens - engine.of_peers.prompt_tokens,
        )
        for pool in ledger.pools.values()
        for engine in pool.engines.values()
        if engine.requests > engine.of_peers.requests
    ]


def count_peer_loads(ledger: Ledger, plan: Plan, loads_by_peer: Sequence[Sequence[PlacedLoad]]) -> None:
    loads_by_engine = defaultdict[EngineId, list[PlacedLoad]](list)
    for loads in loads_by_peer:
        for load in loads:
            loads_by_engine[EngineId(load.instance, load.rank)].append(load)

    ledger.has_peers = bool(loads_by_peer)
    fair_share = len(loads_by_peer) / (len(loads_by_peer) + 1)
    most_prompt_tokens = int(fair_share * (plan.colocated_beta_tokens or plan.beta_tokens))
    # A colocated engine's tokens only rank it, and never make a request wait, so those are counted whole.
    full_tokens = {"prefill": plan.beta_tokens, "decode": ledger.decode_capacity_tokens}
    for role, pool in ledger.pools.items():
        for engine in pool.engines.values():
            loads = loads_by_engine[engine.id]
            tokens = sum(load.tokens for load in loads)
            if role in full_tokens:
                tokens = min(tokens, int(fair_share * full_tokens[role]))
            peer_load = PeerLoad(
                requests=sum(load.requests for load in loads),
                tokens=tokens,
                prompt_tokens=min(most_prompt_tokens, sum(load.prompt_tokens for load in loads)),
            )
            engine.set_peer_load(peer_load)
        for node in pool.nodes:
            node.update_least_loaded()
