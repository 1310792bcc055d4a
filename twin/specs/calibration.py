"""How far software falls short of the spec sheet. The defaults are round guesses; the catalog has fits."""

from pydantic import Field

from twin.schema import Count, NonNegative, Positive, Preset, Share, Spec


class Fit(Spec):
    """What a calibration has been checked against."""

    gpus: tuple[str, ...]
    max_context_tokens: Count
    source: str


class Calibration(Preset):
    kind = "calibrations"
    fit: Fit | None = None

    compute_efficiency: Share = Field(0.6, description="Share of peak FLOPS in a large GEMM")
    block_scale_efficiency: Share = Field(0.8, description="Block FP8 against MXFP8, on a GPU with both")
    widening_efficiency: Share = Field(0.7, description="A GEMM on weights that the GPU must widen first")
    memory_efficiency: Share = Field(0.8, description="Share of HBM bandwidth when reading weights")
    attention_efficiency: Share = Field(0.5, description="Share of peak FLOPS in attention")
    kv_read_efficiency: Share = Field(0.8, description="Share of HBM bandwidth when reading KV")
    expert_skew: Positive = Field(0.5, description="Variance of the experts' popularity, whose mean is 1")
    activation_passes: NonNegative = Field(20, description="Trips of a token's activations to HBM, a layer")
    layer_s: NonNegative = Field(40e-6, description="Small kernels of one layer")
    latent_layer_s: NonNegative = Field(30e-6, description="More of them around latent attention")
    router_s: NonNegative = Field(20e-6, description="Routing and sorting in one MoE layer")
    kernel_scaling: NonNegative = Field(
        0.5, description="Those two are an H100's, and shrink as HBM bandwidth to this power"
    )
    expert_floor_s: NonNegative = Field(15e-6, description="The shortest grouped GEMM of one MoE layer")
    sequence_s: NonNegative = Field(10e-6, description="Host work for one sequence in one step")
    launch_s: NonNegative = Field(400e-6, description="Launching one layer of a prefill, outside a graph")
    prompt_token_s: NonNegative = Field(0, description="Host work for one prompt token, cached or not")
    request_s: NonNegative = Field(0.02, description="The front end's delay before a request's first token")
    overlap: float = Field(0.5, ge=0, le=1, description="Share of all-to-all on NICs that compute can hide")

    nvlink_efficiency: Share = Field(0.75, description="Share of NVLink's rate in an all-reduce")
    all_to_all_efficiency: Share = Field(0.6, description="Share of NVLink's rate in a dispatch or combine")
    sharp_efficiency: Share = Field(0.74, description="In-switch reduction's rate against a plain copy's")
    nic_efficiency: Share = Field(0.9, description="Share of a compute NIC's line rate")
    transfer_efficiency: Share = Field(1, description="Share of that which one request's KV reaches alone")
    storage_efficiency: Share = Field(0.86, description="Share of a storage NIC's line rate")
    all_reduce_s: NonNegative = Field(5e-6, description="Latency of an all-reduce on NVLink")
    all_to_all_s: NonNegative = Field(10e-6, description="Latency of a dispatch or combine on NVLink")
    peer_doubling_s: NonNegative = Field(1e-6, description="More latency each time that the peers double")
    infiniband_s: NonNegative = Field(15e-6, description="More latency when a collective uses InfiniBand")
    efa_s: NonNegative = Field(60e-6, description="The same on EFA, where a host thread posts the writes")
