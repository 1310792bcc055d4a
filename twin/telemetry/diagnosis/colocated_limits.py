"""These rules find the limit of colocated engines, which compute prompts and decode in the same steps."""

from collections.abc import Sequence
from math import exp
from statistics import fmean

from twin.specs.roles import DISAGGREGATED_ROLES, Role
from twin.telemetry.diagnosis.engine_limits import READ_BOUND_LOADING_SHARE
from twin.telemetry.diagnosis.evidence import (
    BACKED_UP_QUEUE_DEPTH,
    FULL_KV_USAGE,
    MAX_EVIDENCE_LINES,
    PREFILL_PASS_S,
    Diagnosis,
    Evidence,
    requests_wait,
)
from twin.telemetry.figures import Figures
from twin.telemetry.views import RankLoad
from twin.units import seconds


def waiting_for_a_step(figures: Figures) -> float:
    """Return how many requests wait for a place in a colocated engine's batch, and not for their KV."""
    ready = max(0, (figures.waiting.colocated or 0) - (figures.loading.colocated or 0))
    return ready + figures.queued_for("colocated")


USUAL_WAIT_STEPS = 5
"""As a rule of thumb, a prompt waits for no more steps than this if the batch has room for it."""


def _is_backed_up(figures: Figures) -> bool:
    one_for_each_engine = BACKED_UP_QUEUE_DEPTH * (figures.engines_reporting.colocated or 1)
    usual_wait_s = PREFILL_PASS_S
    if figures.colocated_tpot_s:
        usual_wait_s = min(usual_wait_s, USUAL_WAIT_STEPS * figures.colocated_tpot_s.mean)
    arrivals_meanwhile = usual_wait_s * (figures.traffic_of("colocated").requests_per_s or 0)
    return waiting_for_a_step(figures) >= max(one_for_each_engine, arrivals_meanwhile)


def _waits_for_reads(evidence: Evidence) -> bool:
    """Say whether the engines are full of requests whose KV is being read, each of which holds its HBM."""
    figures = evidence.figures
    loading = figures.loading.colocated or 0
    return evidence.shape.has_store and loading >= max(
        1, READ_BOUND_LOADING_SHARE * (figures.running.colocated or 0)
    )


CROWDED_QUEUE_DEPTH = 4
"""As a rule of thumb, chance alone does not keep this many requests waiting at one engine."""
SPARE_QUEUE_DEPTH = 0.5
SPARE_LOAD_SHARE = 0.5
"""An engine has room if it has next to no queue, and under this share of the crowded engines' requests."""


def uneven_load(evidence: Evidence) -> Diagnosis | None:
    """Find engines that are crowded while at least as many others have room."""
    loads = evidence.colocated_loads()
    crowded = {name: load for name, load in loads.items() if load.waiting >= CROWDED_QUEUE_DEPTH}
    if not crowded:
        return None
    crowded_requests = fmean(load.requests for load in crowded.values())
    with_room = [load for load in loads.values() if _has_room(load, crowded_requests)]
    if len(with_room) < len(crowded):
        return None
    worst_first = sorted(crowded.items(), key=lambda item: -item[1].waiting)[: MAX_EVIDENCE_LINES - 1]
    facts = [
        f"{name} has {load.waiting:.0f} waiting and {load.running:.0f} running" for name, load in worst_first
    ]
    running = fmean(load.running for load in with_room)
    facts.append(
        f"{len(with_room)} of {len(loads)} engines have no queue, and {running:.0f} running on average"
    )
    return Diagnosis(
        cause="uneven_load",
        summary="The load is uneven: requests queue at some colocated engines while others have room.",
        evidence=facts,
        next_step="Check that the router knows every engine, and weighs queue depth against prefix affinity.",
    )


def uneven_pools(evidence: Evidence) -> Diagnosis | None:
    """Find that a cluster with all three pools crowds its colocated pool, or the other two, and not both."""
    figures = evidence.figures
    at_gateway = figures.queued_for("colocated")
    colocated = _mean_load(figures, ["colocated"], at_gateway)
    pair = _mean_load(figures, DISAGGREGATED_ROLES, (figures.queued or 0) - at_gateway)
    if colocated is None or pair is None:
        return None
    if pair.waiting >= CROWDED_QUEUE_DEPTH and _has_room(colocated, pair.requests):
        summary = "Requests queue for prefill and decode, while the colocated pool has room."
        change = "Raise"
    elif colocated.waiting >= CROWDED_QUEUE_DEPTH and _has_room(pair, colocated.requests):
        summary = "Requests queue at the colocated pool, while prefill and decode have room."
        change = "Lower"
    else:
        return None
    return Diagnosis(
        cause="uneven_load",
        summary=summary,
        evidence=[
            f"{engine} has {load.waiting:.0f} waiting and {load.running:.0f} running"
            for engine, load in [
                ("the mean colocated engine", colocated),
                ("the mean engine of the other pools", pair),
            ]
        ],
        next_step=f"{change} disaggregate_tokens, or your router's equivalent, or move nodes over.",
    )


def _mean_load(figures: Figures, roles: Sequence[Role], at_gateway: float) -> RankLoad | None:
    """Return the load of the pools' mean engine, with the KV usage of the fullest pool."""
    engines = [figures.engines_reporting.of(role) or 0 for role in roles]
    if not all(engines):
        return None
    return RankLoad(
        waiting=(at_gateway + sum(figures.waiting.of(role) or 0 for role in roles)) / sum(engines),
        running=sum(figures.running.of(role) or 0 for role in roles) / sum(engines),
        kv_usage=max(figures.kv_usage.of(role) or 0 for role in roles),
    )


def _has_room(load: RankLoad, crowded_requests: float) -> bool:
    return (
        load.waiting < SPARE_QUEUE_DEPTH
        and load.kv_usage < FULL_KV_USAGE
        and load.requests < SPARE_LOAD_SHARE * crowded_requests
    )


PREEMPTIONS_PER_REQUEST = 0.01
"""An engine preempts only when it is full. As a rule of thumb, that matters from one request in a hundred."""


def colocated_hbm(evidence: Evidence) -> Diagnosis | None:
    if _waits_for_reads(evidence):
        return None
    figures = evidence.figures
    kv_usage = figures.kv_usage.colocated
    traffic = figures.traffic_of("colocated")
    preemptions_per_s = traffic.preemptions_per_s or 0
    waiting = waiting_for_a_step(figures)
    is_full = kv_usage is not None and kv_usage >= FULL_KV_USAGE and (waiting >= 1 or preemptions_per_s > 0)
    often_preempts = preemptions_per_s > PREEMPTIONS_PER_REQUEST * (traffic.requests_per_s or 0)
    if not (is_full or often_preempts):
        return None
    facts = [] if kv_usage is None else [f"{kv_usage:.0%} of the engines' KV space is in use"]
    facts.append(f"{requests_wait(waiting)} for room")
    summary = "The colocated engines' HBM is full."
    if preemptions_per_s:
        facts.append(f"{preemptions_per_s:.3g} requests are preempted a second")
        summary = "The colocated engines' HBM is full, so they preempt requests."
    return Diagnosis(
        cause="colocated_hbm",
        summary=summary,
        evidence=facts,
        next_step="Add colocated instances, store KV in FP8, or give each instance more GPUs.",
    )


def token_budget(evidence: Evidence) -> Diagnosis | None:
    """Find requests that wait although HBM has room. No engine says which limit its steps have met."""
    figures = evidence.figures
    if figures.kv_usage.colocated is None or not _is_backed_up(figures) or _waits_for_reads(evidence):
        return None
    if evidence.shape.has_store and figures.loading.colocated is None and not _reads_keep_up(figures):
        return None
    facts = [
        f"{requests_wait(waiting_for_a_step(figures))} for a step",
        f"{figures.kv_usage.colocated:.0%} of the KV space is in use",
        *_describe_a_step(figures),
    ]
    return Diagnosis(
        cause="token_budget",
        summary="Prompts wait for a place in the colocated engines' steps, although HBM has room.",
        evidence=facts,
        next_step=(
            "Add colocated instances. If TPOT has room, raise whichever of the token budget and "
            "the limit on sequences a step reaches (in vLLM, --max-num-batched-tokens and --max-num-seqs)."
        ),
    )


def _reads_keep_up(figures: Figures) -> bool:
    """Say whether requests can be taken not to wait for the store, on engines that do not count those."""
    backlog_s = figures.read_backlog_s.colocated
    if backlog_s is not None:
        return backlog_s <= PREFILL_PASS_S
    return not figures.hit_rate_by_tier.get("storage")


def _describe_a_step(figures: Figures) -> list[str]:
    """Describe one engine's mean step, which takes as long as a token does."""
    engines = figures.engines_reporting.colocated
    running = figures.running.colocated
    if not engines or running is None:
        return []
    description = f"an engine runs {running / engines:,.0f} requests at once"
    uncached_tokens_per_s = figures.traffic_of("colocated").uncached_tokens_per_s
    if uncached_tokens_per_s is not None and figures.colocated_tpot_s:
        step_tokens = uncached_tokens_per_s / engines * figures.colocated_tpot_s.mean
        description += f", with {step_tokens:,.0f} uncached prompt tokens in its mean step"
    return [description]


PROMPT_TIME_SHARE = 0.3
"""As a rule of thumb, prompts are what slows decoding once they take this share of the time."""
PROMPT_TOKENS_PER_OUTPUT_TOKEN = 1
"""An output token costs a step at least as much as a prompt token, so fewer prompt tokens are not blamed."""
STEPS_BEFORE_FIRST_TOKEN = 1.5
"""Even a prompt that cost nothing would wait for half of the step under way, and then take one step."""


def slow_decoding(evidence: Evidence) -> Diagnosis | None:
    """Find why the colocated engines' TPOT is over the SLO, although few requests wait."""
    figures = evidence.figures
    slo = evidence.declaration.strictest_slo
    if figures.colocated_tpot_s is None:
        return None
    tpot_s = getattr(figures.colocated_tpot_s, slo.statistic)
    if tpot_s <= slo.tpot_s:
        return None
    facts = [f"the engines' {slo.statistic} TPOT is {seconds(tpot_s)}, over the SLO of {seconds(slo.tpot_s)}"]
    facts += _describe_a_step(figures)
    prompt_share = _share_of_time_on_prompts(evidence)
    if prompt_share is not None and prompt_share >= PROMPT_TIME_SHARE and _has_mostly_prompt_tokens(figures):
        if evidence.shape.is_disaggregated:
            elsewhere = "lower disaggregate_tokens to send more prompts to prefill"
        else:
            elsewhere = "give prompts a prefill pool of their own"
        return Diagnosis(
            cause="prompt_interference",
            summary="Prompts slow down decoding on the colocated engines.",
            evidence=[*facts, f"prompts take about {prompt_share:.0%} of an instance's time"],
            next_step=f"Add colocated instances, or {elsewhere}.",
        )
    return Diagnosis(
        cause="decode_batch",
        summary="Decoding on the colocated engines is slower than the SLO allows.",
        evidence=facts,
        next_step="Add colocated instances to make the batches smaller, or give each engine more GPUs.",
    )


def _share_of_time_on_prompts(evidence: Evidence) -> float | None:
    """Estimate the share from the time to a first token, by Little's law. Prompts overlap by chance.

    An instance's ranks run in lockstep, so a prompt on any of them holds up all.
    """
    figures = evidence.figures
    first_token = figures.first_token_s.colocated
    requests_per_s = figures.traffic_of("colocated").requests_per_s
    # A past range knows its engines, but not its instances.
    instances = sum(1 for each in evidence.instances if each.loads) or figures.engines_reporting.colocated
    if not (first_token and requests_per_s and instances and figures.colocated_tpot_s):
        return None
    prompt_s = max(0, first_token.mean - STEPS_BEFORE_FIRST_TOKEN * figures.colocated_tpot_s.mean)
    return 1 - exp(-requests_per_s / instances * prompt_s)


def _has_mostly_prompt_tokens(figures: Figures) -> bool:
    traffic = figures.traffic_of("colocated")
    if traffic.uncached_tokens_per_s is None or traffic.output_tokens_per_s is None:
        return False
    return traffic.uncached_tokens_per_s >= PROMPT_TOKENS_PER_OUTPUT_TOKEN * traffic.output_tokens_per_s
