"""A made-up fleet of eight-GPU nodes, each reporting once a second over a socket of its own."""

import asyncio
import json
import time
from itertools import count

from websockets.asyncio.client import connect

from twin.specs.messages import Hello
from twin.specs.roles import Role
from twin.specs.sample import EngineSample, GpuSample, InstanceSample, NicSample, NodeSample, Sample
from twin.telemetry.histograms import histogram_of

GPUS = 8


def _readings(name: str, role: Role) -> str:
    """A sample's nodes and instances, as JSON members: ten NICs, and an engine rank for each GPU."""
    traffic = dict.fromkeys(("rx_bytes", "tx_bytes", "rx_bytes_per_s", "tx_bytes_per_s"), 12_345_678_901)
    nics = [
        NicSample(
            name=f"mlx5_{n}/1",
            role="compute" if n < GPUS else "storage",
            up=True,
            speed_bytes_per_s=5e10,
            errors_per_s=0,
            **traffic,
        )
        for n in range(GPUS + 2)
    ]
    gpus = [
        GpuSample(name=str(n), busy=0.6, hbm_used_bytes=7e10, hbm_total_bytes=8e10, sm_clock_mhz=1980)
        for n in range(GPUS)
    ]
    engines = [
        EngineSample(
            rank=rank,
            waiting=1,
            running=20,
            kv_usage=0.5,
            kv_capacity_tokens=10**6,
            requests_per_s=2,
            prompt_tokens_per_s=6e4,
            generated_tokens_per_s=500,
            hit_tokens_per_s={"storage": 5.9e4},
            preemptions_per_s=0,
            first_token=histogram_of([0.4, 0.9 + rank / 10]),
            tpot=histogram_of([0.03, 0.035, 0.04]),
        )
        for rank in range(GPUS)
    ]
    sample = Sample(
        boot_id="boot",
        sequence=1,
        taken_at=0,
        interval_s=1,
        nodes=[NodeSample(name=name, role=role, nics=nics, gpus=gpus)],
        instances=[InstanceSample(name=name, role=role, engines=engines)],
    )
    return sample.model_dump_json(include={"nodes", "instances"}, exclude_none=True)[1:-1]


class Fleet:
    """A node that falls behind sends its overdue samples late, stamped with the time that they were due."""

    def __init__(self, urls: list[str], token: str, cluster: str, nodes: int) -> None:
        self._urls, self._token, self._cluster, self._nodes = urls, token, cluster, nodes
        self.taken_at: list[float] = []
        """Of every sample that was sent."""

    async def report(self, start: float, until: float) -> None:
        await asyncio.gather(*(self._node(number, start, until) for number in range(self._nodes)))

    async def _node(self, number: int, start: float, until: float) -> None:
        name, url = f"node-{number}", self._urls[number % len(self._urls)]
        readings = _readings(name, "decode" if number % 3 else "prefill")
        await asyncio.sleep((start - time.time()) * 0.8 * number / self._nodes)
        headers = {"Authorization": f"Bearer {self._token}"}
        async with connect(url, additional_headers=headers, proxy=None, open_timeout=60) as socket:
            hello = Hello(cluster=self._cluster, source=name, kind="node", boot_id="boot", clock=time.time())
            await socket.send(hello.model_dump_json())
            for sequence in count(1):
                due = start + sequence + number / self._nodes
                if max(due, time.time() - 10) > until:
                    return
                await asyncio.sleep(due - time.time())
                key = f'"boot_id":"boot","sequence":{sequence},"taken_at":{due},"interval_s":1'
                self.taken_at.append(due)
                await socket.send(f'{{"type":"samples","samples":[{{{key},{readings}}}]}}')
                assert (answer := json.loads(await socket.recv()))["type"] == "stored", answer
