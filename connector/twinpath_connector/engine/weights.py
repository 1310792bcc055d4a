"""The version of the weights behind a block: the checkpoint, an update in place, or an adapter."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import file_digest
from pathlib import Path
from typing import NamedTuple

import torch
from huggingface_hub import snapshot_download
from vllm.config import VllmConfig
from vllm.lora.request import LoRARequest
from xxhash import xxh3_128

from twinpath_connector.engine.support import digest_of
from twinpath_connector.errors import SetupError

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".gguf")
SAMPLED_BYTES = 1024
CHUNK_ELEMENTS = 2**20
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

WeightSums = dict[str, tuple[int, int]]


def checkpoint_version(config: VllmConfig) -> str:
    """Hash every weight file, since neither a path nor a date says whether its bytes have changed."""
    model = config.model_config
    files = []
    if config.load_config.load_format != "dummy" and not model.model_weights:
        files = _weight_files(model.model, model.revision, config.load_config.download_dir)
    if not files:
        raise SetupError(
            f"DualPathConnector finds no weight files of {model.model} to hash. "
            'Name the weights with "weights_version" in kv_connector_extra_config.'
        )
    return _digest_files(files)


def sample_weights(model: torch.nn.Module) -> bytes:
    """Hash a little of every parameter. This is cheap enough to do for each request."""
    pieces = []
    for parameter in model.parameters():
        flat = _as_integers(parameter)
        middle = len(flat) // 2
        pieces.append(flat[middle : middle + SAMPLED_BYTES // flat.element_size()].view(torch.uint8))
    device = pieces[0].device
    return xxh3_128(torch.cat([piece.to(device) for piece in pieces]).cpu().numpy()).digest()


def sum_weights(model: torch.nn.Module) -> WeightSums:
    """Sum the bits of each parameter, and their squares. Unlike hashes, sums add up across TP ranks."""
    sums = {}
    for name, parameter in model.named_parameters():
        totals = torch.zeros(2, dtype=torch.int64, device=parameter.device)
        for chunk in _as_integers(parameter).split(CHUNK_ELEMENTS):
            wide = chunk.to(torch.int64)
            totals += torch.stack([wide.sum(), wide.square().sum()])
        plain, squared = totals.tolist()
        sums[name] = (plain, squared)
    return sums


def live_version(ranks: Sequence[WeightSums]) -> str:
    """Combine the ranks' sums. A shard that several ranks hold counts once, so that TP does not matter."""
    totals = {}
    for name in sorted(ranks[0]):
        shards = {rank.get(name, (0, 0)) for rank in ranks}
        totals[name] = [sum(column) % 2**64 for column in zip(*shards, strict=True)]
    return digest_of(repr(totals))


class _FileStamp(NamedTuple):
    path: Path
    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: Path) -> "_FileStamp":
        status = path.stat()
        return cls(path, status.st_size, status.st_mtime_ns)


class _SeenAdapter(NamedTuple):
    stamps: list[_FileStamp]
    version: str | None


class AdapterVersions:
    """vLLM's block hashes cover an adapter's name and path, but not what is at that path."""

    def __init__(self) -> None:
        self._seen: dict[int, _SeenAdapter] = {}

    def of(self, adapter: LoRARequest) -> str | None:
        """Return the adapter's version, or None if its KV must not be shared.

        Once the files of a loaded adapter change, nothing says which version the engine holds.
        """
        files = _weight_files(adapter.lora_path)
        if files:
            files.append(files[0].with_name("adapter_config.json"))
        try:
            stamps = [_FileStamp.of(file) for file in files]
            if adapter.lora_int_id not in self._seen:
                version = _digest_files(files) if files else None
                self._seen[adapter.lora_int_id] = _SeenAdapter(stamps, version)
        except OSError:
            return None
        first_seen = self._seen[adapter.lora_int_id]
        return first_seen.version if stamps == first_seen.stamps else None


def _weight_files(name: str, revision: str | None = None, cache: str | None = None) -> list[Path]:
    """List the weight files of a local path, or of a model that vLLM has downloaded."""
    path = Path(name).expanduser()
    if path.is_file():
        return [path]
    if not path.is_dir():
        try:
            # Ask for the folder alone. vLLM downloads only part of a repository, so files are missing.
            snapshot = snapshot_download(
                name, revision=revision, cache_dir=cache, local_files_only=True, ignore_patterns="*"
            )
        except (OSError, ValueError):
            return []
        path = Path(snapshot)
    return sorted(file for file in path.iterdir() if file.suffix in WEIGHT_SUFFIXES)


def _digest_files(files: Iterable[Path]) -> str:
    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return file_digest(file, xxh3_128).hexdigest()

    with ThreadPoolExecutor() as threads:
        return digest_of(" ".join(threads.map(digest, files)))


def _as_integers(parameter: torch.Tensor) -> torch.Tensor:
    """View the parameter's memory as one row of integers, without copying it."""
    in_memory_order = sorted(range(parameter.dim()), key=parameter.stride, reverse=True)
    return parameter.detach().permute(in_memory_order).reshape(-1).view(_INTEGERS[parameter.element_size()])
