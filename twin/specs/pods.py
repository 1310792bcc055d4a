"""An agent that watches Kubernetes reports the instances that it reads from the pods."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from twin.schema import Count, Message, Name, Text
from twin.specs.roles import Role
from twin.specs.topology import Engine, PodName, Port, Url

MAX_PODS = 4096
MAX_PROBLEMS = 32
PodState = Literal["ready", "unready", "terminating", "failed"]
"""A terminating pod was deleted on purpose. A failed one has ended, or is being deleted, after a fault."""
Degree = Annotated[int, Field(ge=1, le=1024)]


class PodInstance(Message):
    """An instance is one pod, or the pods of one LeaderWorkerSet group. What they do not show is null."""

    name: Name
    pod: PodName = Field(description="The pod that takes the requests has this namespace and name.")
    uid: Name = Field(description="A pod that is made again under its old name has another uid.")
    role: Role
    state: PodState
    detail: Text = Field("", description="The detail says why the instance is not ready.")
    nodes: list[Name] = Field([], max_length=1024)
    url: Url | None = None
    engine: Engine = "vllm"
    tp: Degree | None = None
    dp: Degree | None = None
    ep: Degree | None = None
    connector: Literal["dualpath"] | None = None
    bootstrap_port: Port | None = None
    may_use_a_store: bool = Field(True, description="This is false if the command shows that it uses none.")
    kv_cache_tokens: Count | None = None
    hardware: Name | None = Field(None, description="The pod's node selector names this node of the catalog.")

    @model_validator(mode="after")
    def _a_ready_instance_is_somewhere(self) -> Self:
        if self.state == "ready" and not (self.url and self.nodes):
            raise ValueError(f"{self.name} is ready, so it needs a url and a node")
        return self

    @property
    def is_leaving(self) -> bool:
        return self.state in ("terminating", "failed")


class Declared(Message):
    """An agent's options declare these, for a cluster that does not have them yet."""

    model: dict[str, Any] | None = None
    hardware: Name | None = None


class PodReport(Message):
    """A report lists all the instances of one selector."""

    scope: Text = Field(description="Agents that read the same pods in the same way give the same scope.")
    instances: list[PodInstance] = Field(max_length=MAX_PODS, fail_fast=True)
    problems: list[Text] = Field(
        [],
        max_length=MAX_PROBLEMS,
        description="Each says why a pod is left out, or an option has no effect.",
    )
    declared: Declared = Field(default_factory=Declared)
