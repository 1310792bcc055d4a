"""This benchmark times rehearsals of `demo` on `twinpath up`, with today's code and with the release."""

import subprocess
import time
from statistics import median

import httpx

from benchmarks import release
from benchmarks.common import TargetResult, finish
from benchmarks.stack import Stack

MAX_REHEARSAL_S = 3
PRESETS = ("prefill-only", "dualpath", "adaptive")
REPEATS = 3
WARM_UP_S = 130
"""A rehearsal simulates the last two minutes of traffic, so the cluster must have run for that long."""


def rehearsal_s(client: httpx.Client, preset: str) -> float:
    started = time.perf_counter()
    client.put("clusters/demo/policy", params={"dry_run": True}, json={"preset": preset}).raise_for_status()
    return time.perf_counter() - started


def time_rehearsals(twinpath: list[str]) -> list[float]:
    """Return the time of each rehearsal, while both demo clusters run on the same cores."""
    with Stack() as stack:
        stack.start_web("up", *twinpath, "up")
        create_token = [*twinpath, "token", "create", "rehearser", "--role", "operator"]
        token = subprocess.check_output(create_token, env=stack.environment, text=True).strip()
        time.sleep(WARM_UP_S)
        with stack.client(token) as client:
            return [rehearsal_s(client, preset) for preset in PRESETS * REPEATS]


def describe(times_s: list[float]) -> str:
    return f"{median(times_s):.2f} s at the median, and {max(times_s):.2f} s at worst"


def main() -> None:
    today_s = time_rehearsals(["twinpath"])
    released_s = time_rehearsals(release.command())
    figure = f"{describe(today_s)}; the release, {describe(released_s)}"
    met = max(today_s) < MAX_REHEARSAL_S
    finish([TargetResult("a rehearsal of `demo`", figure, f"{MAX_REHEARSAL_S} s", met)])


if __name__ == "__main__":
    main()
