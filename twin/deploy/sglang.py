"""The command that starts SGLang for each process, for SGLang 1.0."""

from collections.abc import Iterator

from twin.deploy import needs
from twin.deploy.processes import Process
from twin.deploy.shell import MODEL, Command, Option, gpus_of
from twin.specs.cluster import ClusterSpec
from twin.specs.scenario import Scenario

RENDEZVOUS_PORT = 20000
RENDEZVOUS_PORTS_PER_ENGINE = 16
"""An instance takes the 7 ports from its rendezvous port on, and one more for each data-parallel rank."""


def sglang_command(scenario: Scenario, name: str, process: Process) -> Command:
    options: list[Option] = [
        ("--model-path", MODEL),
        ("--served-model-name", name),
        ("--host", process.address),
        ("--port", process.http_port),
        ("--enable-metrics",),
        ("--enable-cache-report",),
        *_parallel_options(process),
        *_model_options(scenario.cluster, process),
        *_batch_options(scenario, process),
        *_disaggregation_options(process),
        *_cache_options(scenario, process),
    ]
    environment = gpus_of(process)
    if scenario.cluster.store:
        environment["SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR"] = process.store_folder
    return Command(("python3", "-m", "sglang.launch_server"), options, environment)


def decode_can_write(cluster: ClusterSpec) -> bool:
    """SGLang's decode engines offload only a KV cache in which every layer keeps every token whole."""
    model = cluster.model
    is_hybrid = needs.has_recurrent_layers(model) or needs.windowed_layers(model)
    return not (is_hybrid or needs.has_sparse_attention(model))


def _parallel_options(process: Process) -> Iterator[Option]:
    """SGLang's TP size counts all of an instance's GPUs, which its attention DP size then divides."""
    instance = process.instance
    yield "--tp-size", instance.tp * instance.dp
    if instance.dp > 1:
        yield "--attn-dp-size", instance.dp
        yield ("--enable-dp-lm-head",)
    if instance.ep > 1:
        yield "--ep-size", instance.ep
    if len(instance.nodes) > 1:
        yield "--nnodes", len(instance.nodes)
        yield "--node-rank", process.node_rank_argument
    if instance.dp > 1 or len(instance.nodes) > 1:
        port = RENDEZVOUS_PORT + RENDEZVOUS_PORTS_PER_ENGINE * process.port_offset
        yield "--dist-init-addr", f"{process.head_address}:{port}"


def _model_options(cluster: ClusterSpec, process: Process) -> Iterator[Option]:
    model = cluster.model
    if needs.quantises_on_loading(cluster):
        yield "--quantization", "fp8"
    if cluster.kv_dtype == "fp8":
        yield "--kv-cache-dtype", "fp8_e4m3"
    elif cluster.kv_dtype == "fp32":
        yield "--dtype", "float32"
    elif model.checkpoint_kv_dtype == "fp8" or needs.has_sparse_attention(model):  # `auto` may be FP8.
        yield "--kv-cache-dtype", "bfloat16"
    yield "--context-length", model.max_positions
    if process.pool.kv_cache_tokens:
        yield "--max-total-tokens", process.pool.kv_cache_tokens
    if cluster.mtp.draft_tokens:
        yield from _speculative_options(cluster)


def _speculative_options(cluster: ClusterSpec) -> Iterator[Option]:
    if needs.needs_drafter(cluster):
        yield "--speculative-algorithm", "EAGLE3"
        yield "--speculative-draft-model-path", needs.DRAFTER_FOLDER
    else:
        yield "--speculative-algorithm", "NEXTN"
    yield "--speculative-num-steps", cluster.mtp.draft_tokens
    yield "--speculative-eagle-topk", 1
    yield "--speculative-num-draft-tokens", cluster.mtp.draft_tokens + 1


def _batch_options(scenario: Scenario, process: Process) -> Iterator[Option]:
    """SGLang divides both limits among an instance's ranks, and takes only a chunk of whole pages."""
    policy = scenario.policy
    page_tokens = needs.BLOCK_MULTIPLE_TOKENS
    ranks = process.instance.dp
    yield "--page-size", page_tokens
    yield "--chunked-prefill-size", ranks * needs.rounded_up(policy.batch_tokens, page_tokens)
    yield "--max-running-requests", ranks * policy.batch_sequences
    if process.instance.role == "colocated":
        yield ("--enable-mixed-chunk",)
    if needs.has_priorities(scenario):
        yield ("--enable-priority-scheduling",)
        yield ("--disable-priority-preemption",)
        yield "--default-priority-value", 0


def _disaggregation_options(process: Process) -> Iterator[Option]:
    role = process.instance.role
    if role != "colocated":
        yield "--disaggregation-mode", role
    if role == "prefill":
        yield "--disaggregation-bootstrap-port", process.bootstrap_port


def _cache_options(scenario: Scenario, process: Process) -> Iterator[Option]:
    role = process.instance.role
    node_gb = needs.staging_gb(scenario, role)
    if not node_gb or (role == "decode" and not decode_can_write(scenario.cluster)):
        return
    if role == "decode":
        yield ("--disaggregation-decode-enable-offload-kvcache",)
    else:
        yield ("--enable-hierarchical-cache",)
    yield "--hicache-size", max(1, int(node_gb / process.pool.hardware.gpus))  # Each GPU has this many GB.
    if scenario.cluster.store:
        yield "--hicache-storage-backend", "file"
        yield "--hicache-storage-prefetch-policy", "wait_complete"
