"""The gateway's estimates, in process."""

from agents.gateway import prefixes
from agents.gateway.bodies import CHAT
from agents.gateway.p2p_monitor import RETRY_AFTER_S, P2pMonitor
from agents.gateway.prefixes import PrefixIndex
from agents.gateway.served import ServedRequest


def chat(*texts, **fields):
    return {"model": "m", "messages": [{"role": "user", "content": text} for text in texts]} | fields


def test_a_next_turn_is_expected_to_hit_what_the_engine_counted():
    seen, first = PrefixIndex(), "a" * 30_000
    seen.learn(seen.look_up(CHAT, chat(first)), 10_000, 0)
    second = seen.look_up(CHAT, chat(first, "b" * 3000))
    assert second.hit_tokens == 10_000
    assert 10_950 < second.tokens < 11_050
    for apart in {"model": "other"}, {"cache_salt": "s"}, {"lora_path": "adapter"}:
        assert seen.look_up(CHAT, chat(first, "b", **apart)).hit_tokens == 0


def test_misses_lower_the_estimate_and_silence_does_not():
    seen, body = PrefixIndex(), chat("a" * 30_000)
    for cached, least, most in (None, 10_000, 10_000), (0, 0, 500):
        for _ in range(40):
            seen.learn(seen.look_up(CHAT, body), 10_000, cached)
        assert least <= seen.look_up(CHAT, body).hit_tokens <= most


def test_memory_is_bounded_and_starts_outlive_ends(monkeypatch):
    monkeypatch.setattr(prefixes, "MAX_CHUNKS", 50)
    seen = PrefixIndex()
    for number in range(30):
        seen.learn(seen.look_up(CHAT, chat("system " * 500, f"{number} " * 9000)), None, None)
    assert len(seen) == 50
    assert 800 < seen.look_up(CHAT, chat("system " * 500, "0 " * 9000)).hit_tokens < 1000


def after(prefill_cached, decode_cached):
    prompt, delivery = PrefixIndex().look_up(CHAT, chat("a"))._replace(seen_tokens=5000), P2pMonitor()
    for _ in range(10):
        for reads, cached in (0, prefill_cached), (5000, decode_cached):
            delivery.add(ServedRequest(prompt, {"decode": reads}, 5000, cached, 1, True, 0, 0, 0, 0))
    delivery.review(0)
    return delivery


def test_the_second_path_is_blamed_only_for_its_own_misses_and_gets_another_try():
    assert not after(5000, 5000).failure
    assert not after(0, 0).failure
    failed = after(5000, 0)
    assert "50,000 tokens" in failed.failure
    assert (failed.review(RETRY_AFTER_S - 1), failed.review(RETRY_AFTER_S), failed.failure) == (
        False,
        True,
        None,
    )
