"""A prefill and a decode engine with the connector, through the gateway: every path, and every failure."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from benchmarks.ports import free_port
from benchmarks.real.cluster import SteeredCluster
from benchmarks.real.engine import connector_option
from benchmarks.stack import Stack, eventually
from tests.engines.rig import (
    GREEDY,
    Pair,
    Rise,
    assert_same,
    cached_of,
    check,
    complete,
    engine_environment,
    start_engines,
    tokens,
    whole_blocks,
)
from tests.stores import HttpStore

BLOCK_BYTES = 2**20 + 4096
BUFFER_BLOCKS = 24
HBM_BLOCKS = 40


@pytest.fixture(scope="module", params=["sync", "async"])
def scheduling(request):
    return request.param


@pytest.fixture(scope="module")
def stack(scheduling):
    with Stack() as stack:
        yield stack


@pytest.fixture(scope="module")
def store(scheduling):
    store = HttpStore()
    yield store
    store.close()


@pytest.fixture(scope="module")
def engines(stack, store, scheduling):
    """The buffers are shorter than the longest prompt, HBM holds few prompts, and prefill is chunked."""

    def options(role):
        buffer_gb = BUFFER_BLOCKS * BLOCK_BYTES / 1e9 + 1e-6
        connector = connector_option(role, store.url(role), buffer_gb=buffer_gb, timeout_s=3)
        return [*connector, "--max-num-batched-tokens", 256, "--num-gpu-blocks-override", HBM_BLOCKS]

    environment = engine_environment(stack.folder, "async_on_cpu") if scheduling == "async" else {}
    engines = start_engines(
        stack,
        ("prefill", "gqa", options("prefill"), "127.0.0.1", environment),
        ("decode", "gqa", options("decode"), "127.0.0.1", environment),
    )
    config = engines[0].http.get("/server_info?config_format=json").json()["vllm_config"]
    assert config["scheduler_config"]["async_scheduling"] == (scheduling == "async")
    return engines


@pytest.fixture(scope="module")
def shared_pair(stack, engines):
    return Pair(stack, "gqa", *engines)


@pytest.fixture
def pair(shared_pair, store):
    yield shared_pair
    store.mend()
    shared_pair.settle()


def connector_address(engine):
    introduction = complete(engine.http, [1], 1, kv_transfer_params={"dualpath": {}})
    return introduction["kv_transfer_params"]["dualpath"]["address"]


def stored_prompt(pair, path, seed, length=1100):
    """Return a prompt that the path's gateway has seen, and whose KV is in the store alone."""
    prompt = tokens(length, seed)
    complete(pair.gateway(path), prompt)
    pair.forget_hbm()
    return prompt


@pytest.mark.parametrize("path", ["prefill", "decode", "split", "retained"])
def test_a_conversation_gives_a_plain_engines_log_probabilities_on_each_path(pair, plain, store, path):
    prompt = tokens(900, path)
    gateway = pair.gateway(path)
    known = 0
    for turn in range(3):
        pair.forget_hbm()
        store.gets.clear()
        computed = Rise(pair.decode, "prompt_tokens_by_source_total", source="local_compute")
        sent_back = Rise(pair.decode, "dualpath_loaded_bytes_total", path="handoff")
        reply = check(gateway, plain, prompt, max_tokens=140)
        pair.settle()

        assert cached_of(reply) == whole_blocks(known)  # which includes a block of generated tokens
        assert computed() == len(prompt) % 128
        readers = {"prefill": {"prefill"}, "decode": {"decode"}, "split": {"prefill", "decode"}}
        assert set(store.gets) == (readers.get(path, set()) if turn else set())
        assert len(store.gets) == (0 if path == "retained" else known // 128)
        on_decode = known // 128 if path == "retained" else store.gets.count("decode")
        assert sent_back() == (len(prompt) // 128 - on_decode) * BLOCK_BYTES

        prompt = prompt + reply["choices"][0]["token_ids"]
        known = len(prompt) - 1
        prompt += tokens(50, turn)


def test_the_engines_own_prefix_caches_and_a_prompt_of_whole_blocks_change_nothing(pair, plain):
    prompt = stored_prompt(pair, "decode", "partly in HBM", 1280)
    complete(pair.prefill.http, prompt[:300])
    complete(pair.decode.http, prompt[:600])
    for _ in range(2):
        assert cached_of(check(pair.gateway("decode"), plain, prompt)) == 1152


@pytest.mark.parametrize("path", ["prefill", "decode", "split", "retained"])
def test_a_prompt_longer_than_the_buffer_is_loaded_and_handed_off_whole(pair, plain, path):
    prompt = stored_prompt(pair, path, "long", 3500)
    computed = Rise(pair.decode, "prompt_tokens_by_source_total", source="local_compute")
    assert cached_of(check(pair.gateway(path), plain, [*prompt, 1000])) == whole_blocks(3500)
    assert computed() == 3501 % 128


def test_requests_that_share_a_prefix_or_are_preempted_are_right(pair, plain):
    shared = stored_prompt(pair, "decode", "shared", 700)
    prompts = [shared + tokens(50, number) for number in range(4)]
    prompts += [stored_prompt(pair, "decode", f"own {number}", 760) for number in range(4)]
    preemptions = Rise(pair.decode, "num_preemptions_total")
    with ThreadPoolExecutor(len(prompts)) as threads:
        replies = list(threads.map(lambda prompt: complete(pair.gateway("decode"), prompt, 280), prompts))
        expected = list(threads.map(lambda prompt: complete(plain.http, prompt, 280), prompts))
    assert preemptions() > 0
    for reply, plains in zip(replies, expected, strict=True):
        assert_same(reply, plains)


def test_a_handoff_outlasts_the_loss_of_decodes_own_prefix_while_it_waits_for_hbm(pair, plain, store):
    pair.forget_hbm()
    gateway = pair.gateway("prefill")
    prompt = tokens(1100, "evicted")
    complete(gateway, prompt)
    pair.settle()
    prompt += tokens(1000, "evicted, next turn")
    generated = Rise(pair.decode, "generation_tokens_total")
    store.gets.clear()
    with ThreadPoolExecutor() as threads:
        # This leaves no room for the next turn, and as it grows it evicts the first turn's blocks.
        crowding = threads.submit(complete, pair.decode.http, tokens(3500, "crowding"), 590)
        eventually(generated)
        computed = Rise(pair.decode, "prompt_tokens_by_source_total", source="local_compute")
        check(gateway, plain, prompt)
        crowding.result()
    assert computed() == len(prompt) % 128
    assert "decode" not in store.gets


def test_prompt_log_probabilities_are_right_and_do_not_look_like_other_weights(pair, plain):
    prompt = stored_prompt(pair, "decode", "scored", 300)
    echoed = complete(pair.gateway("decode"), prompt, echo=True)
    assert_same(echoed, complete(plain.http, prompt, echo=True))

    def identity(engine, **fields):
        reply = complete(engine.http, prompt, 1, kv_transfer_params={"dualpath": {}}, **fields)
        return reply["kv_transfer_params"]["dualpath"]["identity"]

    assert identity(pair.prefill, prompt_logprobs=1) == identity(pair.decode)


def test_cache_salt_keeps_blocks_apart(pair):
    prompt = stored_prompt(pair, "prefill", "salted")
    assert cached_of(complete(pair.gateway("prefill"), prompt, cache_salt="ours")) == 0
    pair.forget_hbm()
    assert cached_of(complete(pair.gateway("prefill"), prompt, cache_salt="theirs")) == 0
    assert cached_of(complete(pair.gateway("prefill"), prompt, cache_salt="ours")) == 1024


@pytest.mark.parametrize("length", [1100, 3500])
@pytest.mark.parametrize(
    ("path", "damage"), [("prefill", "flipped"), ("decode", "short"), ("decode", "missing")]
)
def test_a_bad_block_is_recomputed_counted_and_written_anew(pair, plain, store, path, damage, length):
    store.objects.clear()
    prompt = stored_prompt(pair, path, f"{path} {damage}", length)
    for name, data in store.blocks.items():
        if damage == "flipped":
            store.objects[name] = data[:99] + bytes([data[99] ^ 1]) + data[100:]
        elif damage == "short":
            store.objects[name] = data[:-1]
    if damage == "missing":
        store.faults[path] = "forgetful"
    kind = "missing_block" if damage == "missing" else "damaged_block"
    counted = Rise(getattr(pair, path), "dualpath_failures_total", kind=kind)
    check(pair.gateway(path), plain, prompt)
    eventually(counted, 10)

    store.mend()
    pair.forget_hbm()
    assert cached_of(check(pair.gateway(path), plain, prompt)) == whole_blocks(length)


@pytest.mark.parametrize("fault", ["down", "hang"])
@pytest.mark.parametrize(("path", "broken"), [("prefill first", "prefill"), ("decode", "decode")])
def test_a_store_that_fails_one_side_is_read_by_the_other(pair, plain, store, path, broken, fault):
    prompt = stored_prompt(pair, path, f"{path} {fault}")
    counted = Rise(getattr(pair, broken), "dualpath_failures_total", kind="store_read")
    store.faults[broken] = fault
    assert cached_of(check(pair.gateway(path), plain, prompt)) == 1024
    eventually(counted, 10)


@pytest.mark.parametrize("fault", ["down", "silent", "full"])
def test_a_store_that_fails_both_sides_costs_a_recompute(pair, plain, store, fault):
    counted = Rise(pair.decode, "dualpath_failures_total", kind="store_write")
    store.faults |= {"prefill": fault, "decode": fault}
    for _ in range(2):
        assert cached_of(check(pair.gateway("decode"), plain, tokens(600, fault))) == 0
        eventually(counted, 30)
        pair.forget_hbm()


def test_a_slow_read_does_not_stall_other_requests(pair, plain, store):
    prompt = stored_prompt(pair, "prefill", "slow")
    store.gets.clear()
    store.faults["prefill"] = "hang"
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(complete, pair.gateway("prefill"), prompt)
        eventually(lambda: store.gets)
        complete(pair.gateway("prefill"), tokens(20, "quick"), 1)
        assert not slow.done()
        store.mend()
        assert_same(slow.result(), complete(plain.http, prompt))


@pytest.mark.parametrize("length", [1100, 3500])
@pytest.mark.parametrize("path", ["prefill", "decode"])
def test_a_client_that_hangs_up_at_any_stage_leaks_nothing(pair, plain, store, path, length):
    prompt = stored_prompt(pair, path, f"cancelled {path}", length)
    body = GREEDY | {"prompt": prompt, "max_tokens": 500}
    expired = Rise(pair.prefill, "dualpath_failures_total", kind="expired")
    store.faults[path] = "hang"
    for patience_s in 0.5, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.6:
        with pytest.raises(httpx.ReadTimeout):
            pair.gateway(path).post("/v1/completions", json=body, timeout=patience_s)
        store.mend()
        pair.forget_hbm()
    check(pair.gateway(path), plain, prompt)
    assert not expired()


def test_a_prefill_that_ends_after_its_turn_was_released_holds_no_hbm(pair):
    """When a client hangs up, the gateway's release can overtake both vLLM's abort and the last pass."""
    expired = Rise(pair.prefill, "dualpath_failures_total", kind="expired")
    httpx.delete(f"http://{connector_address(pair.prefill)}/turns/late", trust_env=False).raise_for_status()
    transfer = {"do_remote_decode": True, "dualpath": {"turn_id": "late"}}
    complete(pair.prefill.http, tokens(300, "late"), 1, kv_transfer_params=transfer)
    pair.settle()
    assert not expired()


def test_the_control_plane_measures_the_path_split_and_it_moves_with_the_policy(pair, stack):
    stack.start_web("up", "twinpath", "up", "--no-demo")
    cluster = SteeredCluster(stack, pair.definition, free_port())
    for role in "prefill", "decode":
        command = cluster.agent_command(stack.urls[0], getattr(pair, role), role)
        stack.start(f"{role}-agent", *command, **cluster.agent_environment)
    client = httpx.Client(base_url=cluster.url, trust_env=False, timeout=120)
    prompts = [tokens(1100, f"watched {number}") for number in range(2)]

    def status_under_traffic():
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda prompt: complete(client, prompt), prompts))
        pair.forget_hbm()
        return cluster.get("status")

    def paths_in_use(status):
        rates = status["read_bytes_per_s"] | {"retained": status["kept_bytes_per_s"]}
        return {path for path, rate in rates.items() if rate}

    cluster.set_policy("prefill-only")
    eventually(lambda: paths_in_use(status_under_traffic()) == {"prefill"})
    eventually(lambda: status_under_traffic()["ttft_phases_s"].get("read"))
    cluster.set_policy("dualpath")
    eventually(lambda: "decode" in paths_in_use(status_under_traffic()))
    cluster.set_policy("adaptive")
    eventually(lambda: paths_in_use(status_under_traffic()) == {"retained"})

    status = status_under_traffic()
    assert status["basis"] == "measured"
    assert status["failed_collectors"] == {}
    assert status["hit_rate_by_tier"]["decode"] == pytest.approx(1024 / 1100, rel=0.05)
    assert status["read_backlog_s"].keys() == {"prefill", "decode"}
    capacities = {each["name"]: each["free_kv_tokens"] for each in status["instances"]}
    assert 0 < capacities["decode"] <= HBM_BLOCKS * 128
    assert cluster.get("plan")["switches"]["read_ahead_s"]
    for name in "up", "pair-gateway", "prefill-agent", "decode-agent":
        stack.processes[name].kill()


def test_transfer_parameters_that_make_no_sense_do_not_harm_the_engine(pair, plain):
    """The engines then report a mismatch for a while, so this follows the test of a healthy cluster."""
    nowhere = f"127.0.0.1:{free_port()}"
    handoff = {"address": nowhere, "id": "x", "namespace": "x", "blocks": 10**9, "cached_blocks": 10**9}
    for ours in 7, {"decode_share": "all"}, {"handoff": handoff}, {"decode_address": nowhere, "resumes": "x"}:
        for engine in pair.prefill, pair.decode:
            check(engine.http, plain, tokens(300, str(ours)), kv_transfer_params={"dualpath": ours})


@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_an_engine_whose_core_hangs_is_taken_out_and_its_request_waits_at_the_gateway(pair, plain, role):
    gateway = pair.gateway("prefill", "--stall-s", 5)
    engine = getattr(pair, role)
    [core] = [process for process in engine.process.family() if "EngineCore" in process.cmdline()[0]]
    with ThreadPoolExecutor() as threads:
        core.suspend()
        try:
            reply = threads.submit(check, gateway, plain, tokens(300, f"hung {role}"))
            eventually(lambda: gateway.get("/health").json()["queued"] == 1)
            assert engine.http.get("/health").is_success
        finally:
            core.resume()
        reply.result()


def test_decode_killed_between_its_read_and_its_transfer_spoils_no_answer(pair, plain, store):
    """The pass runs on layers that never come. Neither its reply nor its blocks in HBM may be used."""
    prompt = stored_prompt(pair, "split", "killed")
    other = stored_prompt(pair, "split", "killed too", 700)
    counted = Rise(pair.prefill, "dualpath_failures_total", kind="peer")
    read_by_decode = Rise(pair.decode, "dualpath_read_seconds_count")
    read_by_prefill = Rise(pair.prefill, "dualpath_read_seconds_count")
    route = {"decode_address": connector_address(pair.decode), "decode_share": 0.5}

    # Prefill's own halves of the reads are held back, so that it starts to pull from a decode that is frozen.
    store.faults["prefill"] = "hang"
    with ThreadPoolExecutor() as threads:
        through_gateway = threads.submit(check, pair.gateway("split"), plain, other)
        transfer = {"do_remote_decode": True, "dualpath": route}
        spoiled = threads.submit(complete, pair.prefill.http, prompt, 1, kv_transfer_params=transfer)
        eventually(lambda: read_by_decode() == 2)
        for process in pair.decode.process.family():
            process.send_signal(signal.SIGSTOP)
        store.mend()
        eventually(lambda: read_by_prefill() == 2)
        sharing = threads.submit(check, pair.prefill.http, plain, prompt + tokens(9, "after"))
        pair.decode.process.kill()
        pair.decode.process.start()

        assert spoiled.result()["kv_transfer_params"]["dualpath"]["must_repeat"]
        sharing.result()
        assert cached_of(check(pair.prefill.http, plain, prompt)) == 1024
        pair.decode.wait_until_ready()
        through_gateway.result()
    assert counted() >= 2

    pair.forget_hbm()
    store.gets.clear()
    check(pair.gateway("split"), plain, prompt)
    assert set(store.gets) == {"prefill", "decode"}
