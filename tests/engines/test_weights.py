"""A checkpoint's version is found wherever vLLM keeps the weights."""

import json
import shutil

from benchmarks.real.engine import MODELS
from tests.engines.rig import require_engines, run_beside_vllm

COMMIT = "1" * 40
PRINT_VERSIONS = """
import sys
from vllm.engine.arg_utils import EngineArgs
from twinpath_connector.engine.weights import checkpoint_version

folder, cache = sys.argv[1:]
config = EngineArgs(model=folder, download_dir=cache).create_engine_config()
print("VERSION", checkpoint_version(config))
config.model_config.model = "tests/gqa"  # Online, vLLM keeps the name. Offline, it would put a path here.
print("VERSION", checkpoint_version(config))
"""


def cache_as_vllm_does(repository):
    """The hub's cache lists every file of a repository, but vLLM downloads only those that it needs."""
    snapshot = repository / "snapshots" / COMMIT
    for folder in snapshot, repository / "refs", repository / "trees":
        folder.mkdir(parents=True)
    shutil.copy(MODELS / "gqa/model.safetensors", snapshot)
    (repository / "refs/main").write_text(COMMIT)
    files = {name: {"size": 1, "blob_id": COMMIT} for name in ("README.md", "model.safetensors")}
    (repository / f"trees/{COMMIT}.json").write_text(json.dumps({"format_version": 1, "files": files}))


def test_a_model_named_on_the_hub_has_the_version_of_the_same_weights_in_a_folder(stack):
    require_engines()
    cache = stack.folder / "hub"
    cache_as_vllm_does(cache / "models--tests--gqa")
    printed = run_beside_vllm(stack, PRINT_VERSIONS, MODELS / "gqa", cache)
    from_folder, from_hub = [line for line in printed if line.startswith("VERSION")]
    assert from_hub == from_folder
