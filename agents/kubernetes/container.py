"""Finds the engine among a pod's containers, and reads what its command line says of it.

Many pods start the engine from a shell script, so the command is searched as text, and never run.
"""

import re
from typing import Self

from agents.kubernetes.pod import Container, Pod
from twin.specs.roles import Role
from twin.specs.topology import Engine
from twin.units import MAX_PORT

DEFAULT_PORTS: dict[Engine, int] = {"vllm": 8000, "sglang": 30000}
MOONCAKE_BOOTSTRAP_PORT = 8998
GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
_COMMANDS: dict[Engine, re.Pattern[str]] = {
    "vllm": re.compile(r"\bvllm\s+serve\b|\bvllm\.entrypoints\."),
    "sglang": re.compile(r"\bsglang\s+serve\b|\bsglang\.launch_server\b"),
}
_VARIABLE = re.compile(r"\$\((\w+)\)|\$\{(\w+)(?::?-([^}]*))?\}|\$(\w+)")
"""Kubernetes expands the first form, and a shell the others."""
_COMMENT = re.compile(r"^\s*#.*$", re.MULTILINE)
_KV_ROLE = re.compile(r"kv_role\W+(kv_\w+)")
_CONNECTOR = re.compile(r"kv_connector\b\W+([A-Z]\w+)")
_HANDOVER_CONNECTORS = {"NixlConnector", "MooncakeConnector"}
_ROLE_BY_KV_ROLE: dict[str, Role] = {"kv_producer": "prefill", "kv_consumer": "decode"}
_OWN_API_FLAGS = ("--data-parallel-hybrid-lb", "--data-parallel-external-lb", "--data-parallel-rank")
"""With one of these, each pod of a vLLM group serves an API for its own ranks alone."""


class EngineContainer:
    """A figure is None if the command does not give it, or leaves it to be worked out when the pod starts."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._variables = {each.name: each.value for each in container.env if each.value is not None}
        command = _COMMENT.sub("", " ".join([*container.command, *container.args]))
        self._command = _VARIABLE.sub(self._expanded, command)

    @classmethod
    def of(cls, pod: Pod) -> Self:
        """Return the likeliest container. A sidecar, such as llm-d's routing proxy, is passed over."""
        return max(map(cls, pod.spec.containers), key=cls._likelihood)

    @property
    def engine(self) -> Engine | None:
        names = f"{self._container.name} {self._container.image}"
        return self._engine_in_command or next((engine for engine in _COMMANDS if engine in names), None)

    @property
    def gpus(self) -> int | None:
        limits = self._container.resources.limits
        return _count(next((limits[name] for name in GPU_RESOURCES if name in limits), ""))

    @property
    def port(self) -> int:
        """The port is the command's, or the one named http, or the probe's, or the first, or the default."""
        probe = self._container.readiness_probe.http_get
        ports = self._container.ports
        return (
            self._number("--port")
            or self.port_named("http")
            or (self.port_named(str(probe.port)) if probe else None)
            or (ports[0].container_port if ports else None)
            or DEFAULT_PORTS[self.engine or "vllm"]
        )

    def port_named(self, name_or_number: str) -> int | None:
        named = (each.container_port for each in self._container.ports if each.name == name_or_number)
        port = _count(name_or_number) or next(named, None)
        return port if port and port <= MAX_PORT else None

    @property
    def role(self) -> Role | None:
        """The command gives the engine this side of a pair. With `kv_both` or no transfer, it gives none."""
        mode = self._option("--disaggregation-mode")
        if mode == "prefill":
            return "prefill"
        if mode == "decode":
            return "decode"
        kv_role = _KV_ROLE.search(self._command)
        return _ROLE_BY_KV_ROLE.get(kv_role[1]) if kv_role else None

    @property
    def can_serve_alone(self) -> bool:
        """The command is there to be read, and does not make the engine one side of a pair."""
        is_shown = self._engine_in_command is not None or bool(self.engine and self._container.args)
        return is_shown and self.role is None and not self.has_connector

    @property
    def has_connector(self) -> bool:
        return "DualPathConnector" in self._command

    @property
    def may_use_a_store(self) -> bool:
        """A command rules that out if it is there to be read, and has connectors that only hand KV over."""
        if not self._engine_in_command or self._has_flag(
            "--config", "--hicache-storage-backend", "--enable-lmcache"
        ):
            return True
        connectors = set(_CONNECTOR.findall(self._command))
        if not connectors:
            return self._has_flag("--kv-transfer-config")
        return not connectors <= _HANDOVER_CONNECTORS

    @property
    def serves_own_ranks(self) -> bool:
        return self._has_flag(*_OWN_API_FLAGS) and not self._has_flag("--headless")

    @property
    def bootstrap_port(self) -> int | None:
        if "MooncakeConnector" in self._command:
            return _count(self._variables.get("VLLM_MOONCAKE_BOOTSTRAP_PORT", "")) or MOONCAKE_BOOTSTRAP_PORT
        return self._number("--disaggregation-bootstrap-port")

    @property
    def dp(self) -> int | None:
        if self.serves_own_ranks:
            return self._number("--data-parallel-size-local", "-dpl")
        flags = ("--attn-dp-size", "--data-parallel-size", "-dp", "--dp-size", "--dp")
        if self._engine_in_command and not self._has_flag(*flags, "--config"):
            return 1
        return self._number(*flags)

    def tp(self, dp: int) -> int | None:
        """Return the GPUs of one rank. The stages of a pipeline count too, since they share its weights."""
        tp = self._number("--tensor-parallel-size", "-tp", "--tp-size", "--tp")
        # With either of these flags, SGLang's ranks divide those GPUs among them.
        if tp and self._has_flag("--enable-dp-attention", "--attn-dp-size"):
            tp = max(1, tp // dp)
        stages = self._number("--pipeline-parallel-size", "-pp", "--pp-size")
        return tp * (stages or 1) if tp else None

    def ep(self, group_gpus: int) -> int | None:
        if self._has_flag("--enable-expert-parallel", "-ep"):
            return group_gpus
        if self._option("--moe-a2a-backend") not in (None, "none"):
            return group_gpus
        default = 1 if self._engine_in_command else None
        return self._number("--expert-parallel-size", "--ep-size", "--ep") or default

    @property
    def _engine_in_command(self) -> Engine | None:
        return next((engine for engine, pattern in _COMMANDS.items() if pattern.search(self._command)), None)

    def _likelihood(self) -> tuple[bool, bool, bool]:
        return self._engine_in_command is not None, self.gpus is not None, self.engine is not None

    def _expanded(self, variable: re.Match[str]) -> str:
        name = variable[1] or variable[2] or variable[4]
        return self._variables.get(name, variable[3] or variable[0])

    def _number(self, *flags: str) -> int | None:
        return _count(self._option(*flags) or "")

    def _option(self, *flags: str) -> str | None:
        """Return the last value that the command gives to any of these spellings of one option."""
        values = re.findall(rf"""{_flag_pattern(flags)}[=\s]+["']?([^\s"';\\]+)""", self._command)
        return values[-1] if values else None

    def _has_flag(self, *flags: str) -> bool:
        return re.search(rf"{_flag_pattern(flags)}(?![\w-])", self._command) is not None


def _flag_pattern(flags: tuple[str, ...]) -> str:
    """vLLM takes underscores in place of the hyphens between an option's words."""
    spellings = [re.sub(r"(?<=\w)-", "[-_]", flag) for flag in flags]
    return rf"(?<![\w-])(?:{'|'.join(spellings)})"


def _count(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[1-9][0-9]{0,8}", text) else None
