"""The connector against the source of the newest release by vLLM's makers, which needs a GPU to run.

It needs a package index. Raise NEWEST when there is a newer release.
"""

import ast
import re
import subprocess
from zipfile import ZipFile

import pytest

from benchmarks.real.engine import PYTHON
from tests.engines.rig import require_engines
from tests.support import ROOT

NEWEST = "0.36.0"
OURS = {
    path.name: ast.parse(path.read_text())
    for path in (ROOT / "connector/twinpath_connector/engine").glob("*.py")
}
CONNECTORS = "vllm.distributed.kv_transfer.kv_connector.v1"
OWNERS = {
    "request": ("vllm.v1.request", "Request"),
    "step": ("vllm.v1.core.sched.output", "SchedulerOutput"),
    "parallel": ("vllm.config.parallel", "ParallelConfig"),
    "parallel_config": ("vllm.config.parallel", "ParallelConfig"),
    "cache_config": ("vllm.config.cache", "CacheConfig"),
    "model_config": ("vllm.config.model", "ModelConfig"),
    "config": ("vllm.config.vllm", "VllmConfig"),
    "_kv_transfer_config": ("vllm.config.kv_transfer", "KVTransferConfig"),
    "sampling_params": ("vllm.sampling_params", "SamplingParams"),
    "_pool": ("vllm.v1.core.block_pool", "BlockPool"),
    "adapter": ("vllm.lora.request", "LoRARequest"),
}
"""The class of vLLM's that each of these names in the connector stands for."""


@pytest.fixture(scope="module")
def source_of():
    require_engines()
    folder = ROOT / ".tools/vllm-newest"
    if not list(folder.glob(f"vllm-{NEWEST}-*.whl")):
        download = [
            "download",
            "-q",
            "--no-deps",
            "--only-binary",
            ":all:",
            "--dest",
            folder,
            f"vllm=={NEWEST}",
        ]
        subprocess.run([PYTHON, "-m", "pip", *download], check=True)
    with ZipFile(next(folder.glob(f"vllm-{NEWEST}-*.whl"))) as wheel:

        def source_of(module):
            path = module.replace(".", "/")
            return wheel.read(
                f"{path}.py" if f"{path}.py" in wheel.NameToInfo else f"{path}/__init__.py"
            ).decode()

        yield source_of


def class_in(tree, name):
    return next(node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == name)


def methods_of(node):
    return {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}


def signature_of(method):
    decorators = {ast.unparse(each) for each in method.decorator_list} - {"abstractmethod"}
    return [each.arg for each in method.args.args], bool(method.args.kwarg), decorators


@pytest.mark.parametrize(
    ("file", "ours", "module", "theirs"),
    [
        ("connector.py", "DualPathConnector", "base", "KVConnectorBase_V1"),
        ("metrics.py", "Announcement", "metrics", "KVConnectorStats"),
        ("metrics.py", "PromMetrics", "metrics", "KVConnectorPromMetrics"),
    ],
)
def test_every_override_has_the_signature_of_its_base(source_of, file, ours, module, theirs):
    overrides = methods_of(class_in(OURS[file], ours))
    base = methods_of(class_in(ast.parse(source_of(f"{CONNECTORS}.{module}")), theirs))
    public = [name for name in overrides if not name.startswith("_")]
    assert public
    for name in public:
        assert signature_of(overrides[name]) == signature_of(base[name]), name
    abstract = {
        name for name, method in base.items() if "abstractmethod" in map(ast.unparse, method.decorator_list)
    }
    assert abstract <= overrides.keys()


def test_every_name_that_is_imported_is_there(source_of):
    imports = [
        (node.module, alias.name)
        for tree in OURS.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("vllm.")
        for alias in node.names
    ]
    assert imports
    for module, name in imports:
        source = source_of(module)
        for everything_of in re.findall(r"^from (\.\w+) import \*", source, re.MULTILINE):
            source += source_of(module + everything_of)
        assert re.search(rf"\b{name}\b", source), f"{module} has no {name}"


def test_every_attribute_that_is_used_is_there(source_of):
    used = {
        (owner, node.attr)
        for tree in OURS.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value).rpartition(".")[2]) in OWNERS
    }
    assert {owner for owner, _ in used} == OWNERS.keys()
    for owner, attribute in used:
        module, name = OWNERS[owner]
        source = ast.unparse(class_in(ast.parse(source_of(module)), name))
        assert re.search(rf"(def |self\.|^    ){attribute}\b", source, re.MULTILINE), (
            f"{name} has no {attribute}"
        )


def test_its_cache_groups_are_described_as_the_connector_expects(source_of):
    interface = ast.parse(source_of("vllm.v1.kv_cache_interface"))
    group = ast.unparse(class_in(interface, "KVCacheGroup"))
    for name in "kv_cache_specs:", "def manager_cls", "def prefix_cacheable", "def layer_names":
        assert name in group
    assert not re.search(r"\bkv_cache_spec\b", group)
    spec = "".join(ast.unparse(class_in(interface, name)) for name in ("KVCacheSpec", "AttentionSpec"))
    used = set(re.findall(r"\bspec\.(\w+)", ast.unparse(OURS["support.py"])))
    assert used
    assert all(re.search(rf"\b{name}\b", spec) for name in used)
    assert "class FullAttentionManager(" in source_of("vllm.v1.core.single_type_kv_cache_manager")
