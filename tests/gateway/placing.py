"""Requests that take a placement from the gateway's cluster, with no engine behind it."""

from contextlib import asynccontextmanager

from agents.gateway.placement import Placement
from agents.gateway.serving_cluster import QueueLimits
from agents.gateway.tokens.prefixes import Prompt

ROOMY = QueueLimits(requests=10**6, wait_s=600)


def prompt_of(tokens, hit_tokens):
    return Prompt([tokens], tokens, seen_tokens=hit_tokens, hit_tokens=hit_tokens)


@asynccontextmanager
async def placed(cluster, prompt, limits=ROOMY, **options):
    placement = Placement(prompt, cluster.has_store, **options)
    try:
        await cluster.place(placement, limits)
        yield placement
    finally:
        cluster.release(placement)
