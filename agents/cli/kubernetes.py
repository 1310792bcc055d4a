"""The options by which `run`, `sample` and `gateway` find their engines among Kubernetes pods."""

import re
from typing import TYPE_CHECKING, Annotated

from typer import Option

from twin.errors import InputError, validated
from twin.specs.roles import Role
from twin.units import MAX_PORT

if TYPE_CHECKING:
    from agents.kubernetes.fleet import PodFleet

PANEL = "Kubernetes"
SELECTOR_HELP = "Take the engines from the pods that have these labels, in the cluster or by KUBECONFIG."
MODEL_HELP = "Declare the cluster's model, if it has none: a name in the catalog, or a config.json."
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_LABEL = re.compile(r"([a-z0-9.-]{1,253}/)?[A-Za-z0-9][\w.-]{0,62}", re.ASCII)
_PORT_NAME = re.compile(r"(?=.*[a-z])[a-z0-9-]{1,15}")

Selector = Annotated[
    str | None, Option("--kubernetes", metavar="SELECTOR", help=SELECTOR_HELP, rich_help_panel=PANEL)
]
Selectors = Annotated[
    list[str] | None,
    Option(
        "--kubernetes",
        metavar="SELECTOR",
        help=f"{SELECTOR_HELP} Give one for each --cluster.",
        rich_help_panel=PANEL,
    ),
]
Namespaces = Annotated[
    list[str] | None,
    Option(
        "--namespace",
        help="Look for pods here. This may be repeated. The default is the pod's own, or the kubeconfig's.",
        rich_help_panel=PANEL,
    ),
]
RoleLabel = Annotated[
    str | None,
    Option(
        metavar="LABEL",
        help="The label that gives a pod's role. The default is llm-d.ai/role.",
        rich_help_panel=PANEL,
    ),
]
EnginePort = Annotated[
    str | None,
    Option(
        metavar="PORT",
        help="The number or the name of the engines' port. By default it is read from each pod.",
        rich_help_panel=PANEL,
    ),
]
ModelName = Annotated[str | None, Option("--model", metavar="MODEL", help=MODEL_HELP, rich_help_panel=PANEL)]
ModelNames = Annotated[
    list[str] | None,
    Option(
        "--model", metavar="MODEL", help=f"{MODEL_HELP} Give one for each --cluster.", rich_help_panel=PANEL
    ),
]
HardwareName = Annotated[
    str | None,
    Option(
        "--hardware",
        metavar="NAME",
        help="Declare the nodes' hardware, if the cluster has none: a name in the catalog, such as hgx-h100.",
        rich_help_panel=PANEL,
    ),
]


def pod_fleet(
    selector: str | None,
    namespaces: list[str] | None,
    role_label: str | None,
    engine_port: str | None,
    default_role: Role | None = None,
    model: str | None = None,
    hardware: str | None = None,
) -> "PodFleet | None":
    """Return the fleet that the options describe, or None if they have no selector."""
    if selector is None:
        others = {"--namespace": namespaces, "--role-label": role_label, "--engine-port": engine_port}
        for option, value in (others | {"--model": model, "--hardware": hardware}).items():
            if value is not None:
                raise InputError(f"{option} has no effect without --kubernetes; give a selector too")
        return None
    _check(selector, namespaces or [], role_label, engine_port)

    from agents.kubernetes.fleet import PodFleet
    from agents.kubernetes.instances import LLM_D_ROLE, PodOptions
    from twin.io.files import load_model
    from twin.schema import brief
    from twin.specs.hardware import Hardware
    from twin.specs.pods import Declared

    declared = Declared(
        model=None if model is None else brief(load_model(model)),
        hardware=None if hardware is None else validated(Hardware, hardware, "--hardware").preset,
    )
    options = PodOptions(
        selector, sorted(set(namespaces or ())), role_label or LLM_D_ROLE, default_role, engine_port
    )
    return PodFleet(options, declared)


def _check(selector: str, namespaces: list[str], role_label: str | None, engine_port: str | None) -> None:
    if not selector.strip():
        raise InputError(
            "an empty --kubernetes would take every pod for an engine; give labels, as in app=vllm"
        )
    for namespace in namespaces:
        if not _NAMESPACE.fullmatch(namespace):
            raise InputError(
                f"--namespace {namespace!r:.80}: give one namespace's name, and repeat the option"
            )
    if role_label is not None and not _LABEL.fullmatch(role_label):
        raise InputError(f"--role-label {role_label!r:.80}: give a label's key alone, as in llm-d.ai/role")
    if engine_port is not None and not _is_port(engine_port):
        raise InputError(f"--engine-port {engine_port!r:.80}: give a port's number, or its name in the pods")


def _is_port(text: str) -> bool:
    if re.fullmatch(r"[0-9]{1,5}", text):
        return 1 <= int(text) <= MAX_PORT
    return _PORT_NAME.fullmatch(text) is not None
