"""The paper's rules, one at a time."""

from hypothesis import given
from hypothesis import strategies as st

from twin.scheduling.prefill import PrefillLedger
from twin.scheduling.quota import chunk_within
from twin.scheduling.scheduler import Scheduler, Shape
from twin.scheduling.ticket import Ticket
from twin.specs.plan import Plan
from twin.specs.policy import Switches


def plan(beta=10**9, **switches):
    return Plan(switches=Switches(output_reserve_tokens=0, **switches), alpha_tokens=10**9, beta_tokens=beta)


def scheduler(instances=1, capacity=10**6, **options):
    """Two prefill nodes of two engines, and decode instances of two engines on one node."""
    return Scheduler(Shape(2, 2, instances, 2, 2, capacity), plan(**options))


def place(scheduler, *prompts, hit=0):
    for tokens in prompts:
        scheduler.submit(Ticket(tokens, hit))
    return scheduler.dispatch()


def ledger(tokens, read_queue):
    ledger = PrefillLedger(2, 2)
    for engine, held in enumerate(tokens):
        ledger.add(engine, held)
    ledger.read_queue = read_queue
    return ledger


def test_prefill_takes_the_lightest_engine():
    assert ledger([5, 4, 3, 6], [0, 0]).balanced(alpha_tokens=10, beta_tokens=10) == 2


def test_prefill_prefers_a_short_read_queue_to_a_light_engine():
    assert ledger([5, 4, 3, 6], [10, 11]).balanced(alpha_tokens=10, beta_tokens=10) == 1


def test_prefill_takes_a_long_read_queue_before_an_engine_over_beta():
    assert ledger([11, 11, 3, 6], [0, 99]).balanced(alpha_tokens=10, beta_tokens=10) == 2


def test_requests_wait_in_order_while_every_engine_is_over_beta():
    full = scheduler(beta=50)
    placed = place(full, 100, 100, 100, 100, 7, 8)
    assert sorted(ticket.prefill for ticket in placed) == [0, 1, 2, 3]
    full.prefill_done(placed[0])
    assert [ticket.input_tokens for ticket in full.dispatch()] == [7, 8]


def test_decode_first_takes_the_instance_with_fewest_tokens():
    placed = place(scheduler(instances=2), 100, 10, 10, 10)
    assert sorted((ticket.input_tokens, ticket.decode // 2) for ticket in placed) == [(10, 1)] * 3 + [
        (100, 0)
    ]


def test_decode_then_takes_fewest_requests_within_z_and_else_fewest_tokens():
    def engine_for(tokens, behind):
        loaded = scheduler()
        assert [place(loaded, each)[0].decode for each in (100, 30, 30)] == [0, 1, 1]
        return place(loaded, tokens, *behind)[0].decode

    assert engine_for(10, behind=[100]) == 0  # Z is 141, which both stay within
    assert engine_for(10, behind=[]) == 1  # Z is 89


def test_decode_admits_only_what_its_hbm_holds():
    small = scheduler(capacity=100)
    placed = place(small, 80, 80, 80)
    assert len(placed) == 2
    small.finished(placed[0])
    assert len(small.dispatch()) == 1


def test_the_shorter_read_queue_reads_the_whole_request():
    placed = place(Scheduler(Shape(1, 2, 1, 2, 2, 10**6), plan()), 100, 100, 100, hit=90)
    assert [(t.prefill_read_tokens, t.decode_read_tokens) for t in placed] == [(90, 0), (0, 90), (90, 0)]
    assert placed[1].reason == "decode's read queue is shorter"


def test_a_new_plan_turns_the_second_path_off():
    steered = scheduler()
    assert any(ticket.decode_read_tokens for ticket in place(steered, *[100] * 6, hit=90))
    steered.follow(plan(second_path=False))
    assert not any(ticket.decode_read_tokens for ticket in place(steered, *[100] * 6, hit=90))


def test_affinity_returns_to_the_engine_that_has_the_prefix():
    homes = ledger([0, 0, 0, 0], [0, 0])
    home = homes.by_affinity(Ticket(100, 0, ["a", "b"]), beta_tokens=500)
    homes.add(home, 500)
    assert homes.by_affinity(Ticket(100, 0, ["a", "b", "c"]), beta_tokens=500) == home
    assert homes.by_affinity(Ticket(100, 0, ["a", "b", "c"]), beta_tokens=499) != home


def test_the_request_that_overflows_the_quota_is_cut_to_fit():
    assert chunk_within(lambda cached, new: new / 1000, 0, 5000, budget_s=0.3) == 256
    assert chunk_within(lambda cached, new: cached + new, 9, 5000, budget_s=0.3) == 0


@given(
    st.lists(st.integers(1, 400), max_size=30),
    st.sampled_from(["balanced", "round-robin", "affinity"]),
    st.randoms(use_true_random=False),
)
def test_cancelling_at_any_stage_leaves_an_empty_ledger(prompts, placement, random):
    busy, tickets = scheduler(2, capacity=500, beta=200, placement=placement), []
    for tokens in prompts:
        tickets.append(Ticket(tokens, tokens // 2))
        busy.submit(tickets[-1])
        for placed in busy.dispatch():
            for event in [busy.read_done, busy.prefill_done, busy.finished][: random.randrange(4)]:
                event(placed)
    for ticket in tickets * 2:
        busy.cancel(ticket)
    assert busy.dispatch() == []
    assert busy.prefill.tokens == [group.tokens for group in busy.groups] == [[0, 0], [0, 0]]
    assert busy.prefill.read_queue == busy.decode_read_queue == [0, 0]
