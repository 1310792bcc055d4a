"""Starts vLLM's API server, and reads what it reports."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.common import ROOT
from benchmarks.ports import free_port
from benchmarks.stack import Process, eventually

PYTHON = ROOT / ".tools/vllm/bin/python"
MODELS = ROOT / ".tools/models"
SERVED_NAME = "model"
KV_BYTES = 2**27
START_WITHIN_S = 600
REQUEST_TIMEOUT_S = 300
LOG_TAIL_CHARS = 6000
KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer", "colocated": "kv_both"}
ENVIRONMENT = {
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_SERVER_DEV_MODE": "1",
    "HF_HUB_OFFLINE": "1",
    # At TP1 the worker then runs in the scheduler's process, as on a GPU, and does not spin between steps.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}
TOOL_OPTIONS = [
    *("--chat-template", Path(__file__).with_name("tools.jinja")),
    *("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
]
"""With these, an engine puts tools in its prompts, and finds calls of them in its output."""
StartProcess = Callable[..., Process]


def is_built() -> bool:
    return (MODELS / "written").exists() and PYTHON.exists()


def connector_option(role: str, store: object, **options: object) -> list[str]:
    config = {
        "kv_connector": "DualPathConnector",
        "kv_connector_module_path": "twinpath_connector",
        "kv_role": KV_ROLES[role],
        "kv_connector_extra_config": {"store": str(store), "port": free_port(), "buffer_gb": 0.1} | options,
    }
    return ["--kv-transfer-config", json.dumps(config)]


def vllm_command(model: str | Path, host: str, port: int) -> list[object]:
    return [
        *(PYTHON, "-m", "vllm.entrypoints.openai.api_server"),
        *("--model", MODELS / model, "--served-model-name", SERVED_NAME),
        *("--host", host, "--port", port),
        *("--dtype", "float32", "--max-model-len", 4096, "--kv-cache-memory-bytes", KV_BYTES),
        *("--enforce-eager", "--enable-prompt-tokens-details", "--disable-uvicorn-access-log"),
        *("--gpu-memory-utilization", 0.01),
    ]


class VllmEngine:
    def __init__(
        self,
        start: StartProcess,
        name: str,
        model: str | Path,
        options: Sequence[object] = (),
        host: str = "127.0.0.1",
        environment: Mapping[str, str] = {},
    ) -> None:
        """Start the engine with a stack's or a namespace's `start`. `options` override the defaults."""
        port = free_port()
        self.name = name
        self.url = f"http://{host}:{port}"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=REQUEST_TIMEOUT_S)
        command = [*vllm_command(model, host, port), *options]
        self.process = start(name, *command, **ENVIRONMENT | dict(environment))

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            assert self.process.popen.poll() is None, self.process.log.read_text()[-LOG_TAIL_CHARS:]
            with suppress(httpx.TransportError):
                return self.http.get("/health").is_success
            return False

        eventually(is_ready, START_WITHIN_S)
        self.process.remember_family()

    def post(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        response = self.http.post(path, json=body)
        response.raise_for_status()
        return response.json() if response.content else None

    def metric(self, name: str, **labels: str) -> float:
        """Sum the series `vllm:NAME` that have these labels."""
        return sum_of_series(self.http, f"vllm:{name}", **labels)


def sum_of_series(server: httpx.Client, name: str, **labels: str) -> float:
    """Sum the series on the server's `/metrics` that have this name and these labels."""
    families = text_string_to_metric_families(server.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    assert samples, f"{server.base_url} has no series {name}."
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
