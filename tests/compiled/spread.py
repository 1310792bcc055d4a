"""Prints the results of a seeded spread of scenarios, one a line, from whichever Twinpath Python imports.

python spread.py FOLDER_FOR_TRACES NUMBER_OF_SCENARIOS
"""

import json
import sys
from pathlib import Path
from random import Random

import twin
from twin.control.thresholds import scenario_plan
from twin.simulator.live import LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.scenario import Scenario
from twin.specs.topology import lay_out
from twin.workloads.load import load_workload

DUAL_PATH_POLICIES = ["dualpath", "adaptive", "adaptive", "basic", "stock", "prefill-only", "oracle"]
SMALL_POOL = {"nodes": 2, "hardware": {"preset": "hgx-h200", "dram_cache_gb": 20}, "tp": 4}
CRAMPED_POOL = SMALL_POOL | {"kv_cache_tokens": 90_000}
CLUSTERS = {
    "paper-660b": [],
    "paper-27b": ["cluster.decode.hardware.buffer_gb=6", "cluster.storage.capacity_gb=8"],
    "paper-qwen32b": ["cluster.decode.kv_cache_tokens=100000"],
    "gb200-qwen3-235b": [],
    "h200-colocated": [f"cluster.colocated={json.dumps(CRAMPED_POOL)}", "cluster.colocated.nodes=1"],
    "h200-disaggregated": [
        "cluster.prefill.nodes=1",
        "cluster.decode.nodes=1",
        f"cluster.colocated={json.dumps(SMALL_POOL)}",
    ],
}
SWITCHES = {
    "placement": ["balanced", "round-robin", "affinity", "random", "scored"],
    "batch_tokens": [2048, 30_000],
    "batch_sequences": [4],
    "local_cache": [True],
    "peer_cache": [True],
    "class_overtakes": [1],
    "beta_s": [0.2],
    "alpha_s": [0.02],
}
BUFFER_SWITCHES = {
    "loading": ["blocking", "background"],
    "keep_in": ["hbm", "dram"],
    "quota_s": [0.01],
    "copy_with": ["cuda"],
    "lanes": [False],
}


def write_traces(folder, random):
    """Write a trace with block ids, and one of turns. The first has an id too large for a C integer."""
    prefixes = [[2**63]]
    with (folder / "blocks.jsonl").open("w") as file:
        for number in range(300):
            ids = random.choice(prefixes)[:40] + [number * 100 + each for each in range(random.randint(1, 9))]
            prefixes.append(ids)
            row = {"timestamp": number * 40, "input_length": 512 * len(ids) - random.randrange(512)}
            print(json.dumps(row | {"output_length": random.randrange(300), "hash_ids": ids}), file=file)
    with (folder / "turns.csv").open("w") as file:
        print("trajectory,input_tokens,output_tokens,hit_tokens,think_time_s", file=file)
        for agent in range(40):
            context = 0
            for _ in range(random.randint(1, 12)):
                hit = random.choice([context, context, context // 2])
                context = hit + random.choice([1, 900, 7000, 30_000])
                print(
                    agent,
                    context,
                    random.choice([0, 1, 80, 2000]),
                    hit,
                    random.randrange(3),
                    sep=",",
                    file=file,
                )
        print("too-long,90000000,1,0,0", file=file)


def workloads(folder):
    generated = {"preset": "agent-32k", "agents": 12}
    steady = {"preset": "agent-32k", "agents": 48, "duration_s": 15, "tool_s": 0.5}
    blocks = {"trace": str(folder / "blocks.jsonl")}
    turns = {"trace": str(folder / "turns.csv")}
    benchmark = {"input_tokens": [600, 9000], "output_tokens": 200, "prefix_tokens": 512}
    return [
        generated,
        steady,
        blocks,
        turns,
        {"preset": "agent-64k", "requests_per_s": 20, "duration_s": 15, "think_s": 2},
        {"benchmark": benchmark, "agents": 24},
        {"classes": [blocks | {"name": "people", "priority": 1}, turns | {"name": "rollouts"}]},
    ]


def fault(random, cluster):
    node = random.choice(lay_out(cluster).nodes).name
    kinds = [{"kind": "node", "node": node}, {"kind": "flush"}, {"kind": "burst", "agents": 3}]
    if cluster.store:
        kinds += [{"kind": "nic", "node": node, "speed": speed} for speed in (0, 0.1)]
        kinds += [{"kind": "store", "speed": 0.01}]
    return random.choice(kinds) | {"at_s": random.uniform(0, 8), "for_s": random.choice([1, 9])}


def scenario(number, folder):
    """Return a scenario. Six clusters and seven workloads take turns, so any 42 in a row have every pair."""
    random = Random(number)
    name = list(CLUSTERS)[number % len(CLUSTERS)]
    cluster = twin.load_scenario(name, settings=CLUSTERS[name]).cluster
    policy = {"preset": random.choice(DUAL_PATH_POLICIES) if cluster.store else "stock"}
    switches = SWITCHES | BUFFER_SWITCHES if cluster.store else SWITCHES
    for key in random.sample(list(switches), random.randrange(3)):
        policy[key] = random.choice(switches[key])
    all_workloads = workloads(folder)
    return Scenario(
        cluster=cluster,
        policy=policy,
        workload=all_workloads[number % len(all_workloads)],
        faults=[fault(random, cluster) for _ in range(random.randrange(3))],
        seed=number,
    )


def live_sample(scenario):
    plan = scenario_plan(scenario, load_workload(scenario).traffic)
    live = LiveTwin(scenario.cluster, lay_out(scenario.cluster), plan, scenario.workload)
    live.faults.schedule(scenario.faults)
    return Sampler(live, "boot").advance(5, sequence=1, taken_at=0)


def main(folder, count):
    write_traces(folder, Random(0))
    for number in range(count):
        chosen = scenario(number, folder)
        print(number, twin.simulate(chosen).model_dump_json())
        if chosen.workload.duration_s and not chosen.workload.requests_per_s:
            print(number, repr(live_sample(chosen)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
