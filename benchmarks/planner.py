"""The planner's speed, and how near it comes to simulating every layout."""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import twin
from benchmarks.common import Target, finish, markdown_table
from twin.analysis.planner.confirm import confirm
from twin.analysis.planner.screen import Screen
from twin.analysis.planner.search import plan
from twin.specs.scenario import Scenario
from twin.specs.sizing import HardwareOffer, PlannerInput
from twin.workloads.load import mean_request

CHAT = (
    "workload.preset=null",
    "workload.observed={prompt_tokens: [[3000, 9000, 1]], output_tokens: [[200, 800, 1]], hit_rate: 0}",
    "slo={ttft_s: 1, tpot_s: 0.02}",
)
SMALL = {
    "Qwen2.5-32B, 32 H200s": ("paper-qwen32b", 32, ()),
    "DS 27B, 24 H800s, 5 s tools": ("paper-27b", 24, ("workload.tool_s=5",)),
    "Qwen3-235B, 12 GB200s, chat": ("gb200-qwen3-235b", 12, (*CHAT, "cluster.mtp.draft_tokens=0")),
}


def screen_of(scenario: Scenario, gpus: int) -> Screen:
    offer, longest = (
        HardwareOffer(hardware=scenario.cluster.decode.hardware),
        scenario.workload.longest_tokens or 0,
    )
    return Screen(PlannerInput(scenario=scenario, gpus=gpus), offer, mean_request(scenario), longest, gpus)


def against_every_layout(name: str) -> Target:
    preset, gpus, settings = SMALL[name]
    scenario = twin.load_scenario(preset, settings=settings)
    screen, best = (
        screen_of(scenario, gpus),
        plan(PlannerInput(scenario=scenario, gpus=gpus, headroom=0)).best,
    )
    with ProcessPoolExecutor() as pool:
        every = pool.map(
            partial(confirm, demand=mean_request(scenario), gpus=gpus),
            map(screen.scenario, range(len(screen))),
        )
        share = (best.requests_per_s if best else 0) / max(each.requests_per_s for each in every)
    return Target(f"{name}: against the best of all {len(screen)}", f"{share:.1%}", "95%", share >= 0.95)


def beside_the_published(label: str, scenario: Scenario) -> tuple[list[list[str]], float]:
    started = time.perf_counter()
    best = plan(PlannerInput(scenario=scenario, gpus=72, headroom=0)).best
    took_s, demand, published = time.perf_counter() - started, mean_request(scenario), []
    for decode in 4, 8, 12, 16:
        sides = {"prefill": 18 - decode, "decode": decode}
        update = {
            role: getattr(scenario.cluster, role).model_copy(update={"nodes": n}) for role, n in sides.items()
        }
        split = scenario.model_copy(update={"cluster": scenario.cluster.model_copy(update=update)})
        published.append(confirm(split, demand, 72).choice)
    choices = {
        "the planner": best,
        "as published": max(filter(None, published), key=lambda each: each.requests_per_s),
    }
    rows = [
        [label, who, *map(str, each.sides.values()), f"{each.requests_per_s:.0f}", each.bottleneck]
        for who, each in choices.items()
        if each
    ]
    return rows, took_s


def main() -> None:
    agents, chat = (twin.load_scenario("gb200-qwen3-235b", settings=each) for each in ((), CHAT))
    started = time.perf_counter()
    screened = len(screen_of(agents, 72))
    screen_s = time.perf_counter() - started
    (agent_rows, agent_s), (chat_rows, chat_s) = (
        beside_the_published("`agent-64k`", agents),
        beside_the_published("chat", chat),
    )
    print(
        markdown_table(
            ["workload", "", "prefill nodes", "decode nodes", "requests/s", "limit"], agent_rows + chat_rows
        ),
        end="\n\n",
    )
    finish(
        [
            Target(
                f"screening {screened:,} layouts",
                f"{screen_s:.2f} s",
                "10,000 in 2 s",
                screened >= 10_000 and screen_s < 2,
            ),
            Target(
                "a 72-GPU answer",
                f"{agent_s:.0f} s for agents, {chat_s:.0f} s for chat",
                "60 s",
                max(agent_s, chat_s) < 60,
            ),
            *map(against_every_layout, SMALL),
        ]
    )


if __name__ == "__main__":
    main()
