"""A synthetic fleet of eight-GPU nodes, each reporting once a second over a socket of its own."""

import asyncio
import json
import time

from websockets.asyncio.client import ClientConnection, connect

from twin.specs.messages import MAX_BATCH, Hello
from twin.specs.roles import Role
from twin.specs.sample import EngineSample, GpuSample, InstanceSample, NicSample, NodeSample, Sample
from twin.telemetry.histograms import histogram_of

GPUS = 8
STORAGE_NICS = 2
NODES_PER_PREFILL_NODE = 3
BOOT_ID = "boot"
CONNECT_WITHIN_SHARE = 0.8
"""The nodes connect one after another, over this share of the time before they start to report."""
CONNECT_TIMEOUT_S = 60
CATCH_UP_S = 10
"""After the end of the run, a node that has fallen behind has this long to send its overdue samples."""


class SyntheticFleet:
    """A node that falls behind sends its overdue samples in batches, oldest first, as an agent does."""

    def __init__(self, urls: list[str], token: str, cluster: str, nodes: int) -> None:
        self._urls = urls
        self._token = token
        self._cluster = cluster
        self._nodes = nodes
        self.sample_times: list[float] = []
        """Each sample that was sent is stamped with one of these times."""

    async def report(self, start: float, until: float) -> None:
        await asyncio.gather(*(self._run_node(number, start, until) for number in range(self._nodes)))

    async def _run_node(self, number: int, start: float, until: float) -> None:
        name = f"node-{number}"
        role: Role = "prefill" if number % NODES_PER_PREFILL_NODE == 0 else "decode"
        readings = readings_json(name, role)
        place_in_fleet = number / self._nodes
        await asyncio.sleep((start - time.time()) * CONNECT_WITHIN_SHARE * place_in_fleet)

        url = self._urls[number % len(self._urls)]
        headers = {"Authorization": f"Bearer {self._token}"}
        async with connect(
            url, additional_headers=headers, proxy=None, open_timeout=CONNECT_TIMEOUT_S
        ) as socket:
            hello = Hello(cluster=self._cluster, source=name, kind="node", boot_id=BOOT_ID, clock=time.time())
            await socket.send(hello.model_dump_json())
            await self._send_samples(socket, readings, start + place_in_fleet, until)

    async def _send_samples(
        self, socket: ClientConnection, readings: str, start: float, until: float
    ) -> None:
        """Send sample number `n` at `n` seconds after the start, or as soon after as the socket allows."""
        sent = 0
        while start + sent + 1 <= until and time.time() < until + CATCH_UP_S:
            await asyncio.sleep(start + sent + 1 - time.time())
            last_due = int(min(time.time(), until) - start)
            sequences = range(sent + 1, min(max(sent + 1, last_due), sent + MAX_BATCH) + 1)
            self.sample_times += [start + sequence for sequence in sequences]
            samples = [sample_json(sequence, start + sequence, readings) for sequence in sequences]
            await socket.send('{"type":"samples","samples":[' + ",".join(samples) + "]}")
            answer = json.loads(await socket.recv())
            assert answer["type"] == "stored", answer
            sent = sequences[-1]


def sample_json(sequence: int, taken_at: float, readings: str) -> str:
    """Join the sample as text, because the fleet shares its cores with the control plane that it loads."""
    stamp = f'"boot_id":"{BOOT_ID}","sequence":{sequence},"taken_at":{taken_at},"interval_s":1'
    return "{" + stamp + "," + readings + "}"


def readings_json(name: str, role: Role) -> str:
    """Return the `nodes` and `instances` of a node's sample, as members of a JSON object."""
    nics = [_nic(number) for number in range(GPUS + STORAGE_NICS)]
    gpus = [_gpu(number) for number in range(GPUS)]
    engines = [_engine(rank) for rank in range(GPUS)]
    sample = Sample(
        boot_id=BOOT_ID,
        sequence=1,
        taken_at=0,
        interval_s=1,
        nodes=[NodeSample(name=name, role=role, nics=nics, gpus=gpus)],
        instances=[InstanceSample(name=name, role=role, engines=engines)],
    )
    text = sample.model_dump_json(include={"nodes", "instances"}, exclude_none=True)
    return text.removeprefix("{").removesuffix("}")


def _nic(number: int) -> NicSample:
    traffic = dict.fromkeys(("rx_bytes", "tx_bytes", "rx_bytes_per_s", "tx_bytes_per_s"), 12_345_678_901)
    return NicSample(
        name=f"mlx5_{number}/1",
        role="compute" if number < GPUS else "storage",
        up=True,
        speed_bytes_per_s=5e10,
        errors_per_s=0,
        **traffic,
    )


def _gpu(number: int) -> GpuSample:
    return GpuSample(name=str(number), busy=0.6, hbm_used_bytes=7e10, hbm_total_bytes=8e10, sm_clock_mhz=1980)


def _engine(rank: int) -> EngineSample:
    return EngineSample(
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
