"""The adaptive policy against dualpath, with each part taken away in turn. All of it is simulated."""

from concurrent.futures import ProcessPoolExecutor

import twin
from benchmarks.common import TargetResult, data, finish, markdown_table
from twin import catalog
from twin.simulator.results.result import Result

BUSY = ("workload.agents=2048",)
SLOW_NIC = ("faults=[{kind: nic, node: prefill-0, speed: 0.25}]",)
WITH_TOOLS = ("workload.tool_s=5",)
ARRIVALS_FOR_S = 6000
RATE_STEP = 0.02
VARIANTS = {
    "`stock`": ("stock",),
    "`dualpath`": ("dualpath",),
    "`adaptive`": ("adaptive",),
    "without kept KV": ("adaptive", "policy.keep_in=none"),
    "kept in HBM alone": ("adaptive", "policy.keep_in=hbm"),
    "without overtaking": ("adaptive", "policy.overtakes=0"),
    "without the limit on reading ahead": ("adaptive", "policy.read_ahead_s=null"),
    "without split reads": ("adaptive", "policy.split_reads=false"),
    "by queue, not finish time": ("adaptive", "policy.read_by=queue"),
    "without steering": ("adaptive", "policy.steer=false"),
}
Job = tuple[str, ...]


def play(job: Job) -> Result:
    scenario, policy, *settings = job
    trace = data("traces/claude-code/turns.csv") if "workload.max_think_s=0" in settings else None
    return twin.simulate(twin.load_scenario(scenario, trace, policy, settings))


def highest_rate(policy: str) -> float:
    """Of trajectories arriving as a Poisson stream, on a grid."""

    def holds(steps: int) -> bool:
        rate = steps * RATE_STEP
        load = f"workload.rate={rate:.2f}", f"workload.agents={round(rate * ARRIVALS_FOR_S)}"
        steady = play(("paper-27b", policy, *WITH_TOOLS, *load)).steady
        return steady is not None and steady.within_slo

    low, high = 16, 48
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low * RATE_STEP


def ablation(pool: ProcessPoolExecutor) -> dict[str, list[Result]]:
    steady = *WITH_TOOLS, "workload.duration_s=300"
    cases = [
        BUSY,
        (*steady, "workload.agents=1100"),
        (*steady, "workload.agents=330", "policy.keep_in=none", *SLOW_NIC),
    ]
    results = pool.map(
        play, [("paper-27b", *variant, *case) for variant in VARIANTS.values() for case in cases]
    )
    found = {name: [next(results) for _ in cases] for name in VARIANTS}
    rows = [
        [name, f"{busy.jct_s:,.0f} s", f"{busy.ttft_s.max:.0f} s"]
        + [
            f"{each.steady.requests_per_s:.0f}/s, {each.steady.ttft_s.mean:.2f} s"
            for each in others
            if each.steady
        ]
        for name, (busy, *others) in found.items()
    ]
    headings = [
        "",
        "2,048 agents: JCT",
        "worst TTFT",
        "1,100 with tools: served, TTFT",
        "330 with tools, a slow NIC, nothing kept",
    ]
    print(markdown_table(headings, rows), end="\n\n")
    return found


def main() -> None:
    policies = "dualpath", "adaptive"
    cases: dict[str, Job] = {f"`{name}`": (name,) for name in catalog.entries("scenarios")}
    cases["`paper-660b`, Claude Code runs, no think time"] = "paper-660b", "workload.max_think_s=0"
    cases["`paper-27b`, one storage NIC at a quarter"] = "paper-27b", *SLOW_NIC
    with ProcessPoolExecutor() as pool:
        rates = pool.map(highest_rate, policies)
        found = ablation(pool)
        results = pool.map(
            play, [(job[0], policy, *job[1:]) for job in cases.values() for policy in policies]
        )
        pairs = {name: (next(results).jct_s or 0, next(results).jct_s or 0) for name in cases}
        before, after = rates
    theirs, ours = found["`dualpath`"][0], found["`adaptive`"][0]
    gain, wait = (theirs.jct_s or 0) / (ours.jct_s or 1), (ours.ttft_s.max or 0) / (theirs.ttft_s.max or 1)
    finish(
        [
            TargetResult(
                "JCT, `paper-27b` with 2,048 agents", f"{gain:.2f} times better", "1.4", gain >= 1.4
            ),
            TargetResult("its worst TTFT", f"{wait:.2f} times", "2", wait <= 2),
            TargetResult(
                "arrival rate within the SLO, with 5 s tools",
                f"{after:.2f} against {before:.2f} a second: {after / before:.2f} times",
                "1.25",
                after >= 1.25 * before,
            ),
            *(
                TargetResult(
                    f"JCT, {name}",
                    f"{new:,.0f} s against {old:,.0f} s: {new / old - 1:+.0%}",
                    "+3%",
                    new <= 1.03 * old,
                )
                for name, (old, new) in pairs.items()
            ),
        ]
    )


if __name__ == "__main__":
    main()
