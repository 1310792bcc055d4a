"""The roofline of one forward pass, apart from attention over the KV cache.

A kernel takes the `hypot` of its memory time and its arithmetic time. That is the larger of the two, with a
rounded corner where they are close.
"""

from math import ceil, hypot, log1p, sqrt
from statistics import NormalDist
from typing import Final

from twin.cost.collectives import CollectiveCost, CollectiveNetwork
from twin.cost.precision import weight_format
from twin.models.attention.base import BF16_BYTES
from twin.models.attention.latent import LatentAttention
from twin.models.model import Model
from twin.models.precision import Precision
from twin.specs.calibration import H100_TFLOPS, Calibration
from twin.specs.cluster import Layout
from twin.specs.hardware import Hardware

ALMOST_ONE: Final = 1 - 1e-9
"""This share stands for 1 in a logarithm, for a model that routes every token to every expert."""


class ForwardPass:
    def __init__(
        self,
        dense_s: float,
        experts_s: float,
        collectives_s: float,
        overhead_s: float,
        nic_bytes: float,
        nic_collectives: int,
    ) -> None:
        self.dense_s = dense_s
        self.experts_s = experts_s
        self.collectives_s = collectives_s
        self.overhead_s = overhead_s
        self.nic_bytes = nic_bytes
        """Collectives send this many bytes through each compute NIC."""
        self.nic_collectives = nic_collectives
        """This many collectives use the compute NICs."""

    @property
    def seconds(self) -> float:
        return self.dense_s + self.experts_s + self.collectives_s + self.overhead_s

    def seconds_with_overhead(self, more_overhead_s: float) -> float:
        return self.dense_s + self.experts_s + self.collectives_s + (self.overhead_s + more_overhead_s)


class Roofline:
    """The weights on each GPU of an instance, and the time to pass tokens through them."""

    def __init__(
        self, model: Model, hardware: Hardware, layout: Layout, precision: Precision, calibration: Calibration
    ) -> None:
        gpu = hardware.gpu
        self._model = model
        self._layout = layout
        self._calibration = calibration
        self._gpus = layout.gpus
        self._hidden = model.hidden
        self._experts = model.experts
        self._layers = model.layers
        self._mlp_layers = model.dense_mlp_layers
        self._moe_layers = model.moe_layers
        self._hbm_bytes_per_s = gpu.hbm_gb_per_s * 1e9 * calibration.memory_efficiency
        self.network = CollectiveNetwork(hardware, calibration)

        quantisation = model.quantisation_in(precision)
        self._head_format = weight_format(quantisation.head, gpu, calibration)
        self._dense_format = weight_format(quantisation.dense, gpu, calibration)
        self._expert_format = weight_format(quantisation.experts, gpu, calibration)

        # These counts are for one GPU. The expert's is for its shard of one expert, over all layers.
        self._head_parameters = model.head_parameters / layout.tp
        self._dense_parameters = model.dense_parameters / layout.tp
        self._expert_parameters = model.expert_parameters * layout.ep / layout.gpus
        self._local_experts = ceil(model.routed_experts / layout.ep)

        self._busiest_rank_deviations = _expected_maximum(layout.ep)

        latent_layers = sum(group.layers for group in model.attention if isinstance(group, LatentAttention))
        self._small_kernels_s = self._time_small_kernels(latent_layers, gpu.tflops["bf16"])
        self.launch_s = (self._layers + latent_layers * calibration.latent_launches) * calibration.launch_s
        """The host's time to launch every kernel of a pass that is outside a CUDA graph."""

    @property
    def weight_bytes(self) -> float:
        """The size of the weights on each GPU."""
        embeddings = self._model.lookup_parameters * BF16_BYTES / self._layout.tp
        head = self._head_parameters * self._head_format.bytes_per_parameter
        dense = self._dense_parameters * self._dense_format.bytes_per_parameter
        experts = self._local_experts * self._expert_parameters * self._expert_format.bytes_per_parameter
        return embeddings + head + dense + experts

    @property
    def head_read_s(self) -> float:
        """The time to read the LM head's weights from HBM."""
        return self._head_parameters * self._head_format.read_s

    def forward(self, tokens: float, all_tokens: float, sequences: float) -> ForwardPass:
        """Time a pass. `tokens` and `sequences` are the busiest engine's, and `all_tokens` the instance's."""
        dense_flops_s = self._dense_parameters * tokens * self._dense_format.multiply_s
        dense_read_s = self._dense_parameters * self._dense_format.read_s
        dense_s = hypot(dense_read_s, dense_flops_s) + self._head_s(sequences) + self._activations_s(tokens)
        experts_s, expert_flops_s = self._experts_s(all_tokens)

        collectives_s = 0.0
        nic_bytes = 0.0
        nic_collectives = 0
        for count, collective in self._collectives(tokens):
            collectives_s += count * collective.seconds
            if collective.nic_bytes:
                nic_bytes += count * collective.nic_bytes
                nic_collectives += count
        if self._layout.dp > 1:
            # One half of the batch computes while the other half is on the wire.
            wire_s = nic_bytes / self.network.nic_bytes_per_s
            collectives_s -= self._calibration.overlap * min(wire_s, dense_flops_s + expert_flops_s)

        routing_s = self._moe_layers * tokens * self._calibration.routing_token_s
        overhead_s = self._small_kernels_s + routing_s + sequences * self._calibration.sequence_s
        return ForwardPass(dense_s, experts_s, collectives_s, overhead_s, nic_bytes, nic_collectives)

    def _time_small_kernels(self, latent_layers: int, peak_tflops: float) -> float:
        """Return the fixed time of a pass: norms, RoPE, routing and the like."""
        calibration = self._calibration
        on_h100_s = latent_layers * calibration.latent_layer_s + self._moe_layers * calibration.router_s
        speedup = max(1, peak_tflops / H100_TFLOPS) ** calibration.kernel_scaling
        seconds = self._layers * calibration.layer_s + on_h100_s / speedup

        rescaled_layers = self._layers * self._dense_format.rescaled_share
        widened_layers = self._moe_layers * self._expert_format.widened_share
        seconds += (rescaled_layers + widened_layers) * calibration.conversion_s
        if self._layout.dp > 1:
            seconds += self._moe_layers * calibration.data_parallel_s
        return float(seconds)

    def _head_s(self, sequences: float) -> float:
        """Return the LM head's time. It sees only the last token of each sequence."""
        head = self._head_format
        return self._head_parameters * hypot(head.read_s, sequences * head.multiply_s)

    def _activations_s(self, tokens: float) -> float:
        trips = self._calibration.activation_passes * self._layers
        return trips * tokens * BF16_BYTES * self._hidden / self._hbm_bytes_per_s

    def _experts_s(self, tokens: float) -> tuple[float, float]:
        """Return the time of the busiest rank's grouped GEMMs, and the time of their arithmetic alone."""
        experts = self._experts
        if experts is None:
            return 0, 0
        experts_read = self._busiest_rank_experts(tokens, experts.active / experts.routed)
        read_s = experts_read * self._expert_parameters * self._expert_format.read_s
        floor_s = experts.layers * self._calibration.expert_floor_s
        multiplies = self._expert_parameters * tokens * experts.active / self._layout.ep
        flops_s = multiplies * self._expert_format.multiply_s / self._calibration.expert_efficiency
        return hypot(max(read_s, floor_s), flops_s), flops_s

    def _busiest_rank_experts(self, tokens: float, active_share: float) -> float:
        """Return how many experts get a token on the rank where most do."""
        # Routes reach an expert at a gamma-distributed rate, so some stay idle even in a large batch.
        skew = self._calibration.expert_skew
        routes_per_expert = -tokens * log1p(-min(active_share, ALMOST_ONE))
        chosen_share: float = 1 - (1 + skew * routes_per_expert) ** (-1 / skew)
        mean = self._local_experts * chosen_share
        excess = self._busiest_rank_deviations * sqrt(mean * (1 - chosen_share))
        return min(self._local_experts, mean + excess)

    def _collectives(self, tokens: float) -> list[tuple[int, CollectiveCost]]:
        """Return each kind of collective in a pass, as (how many times it runs, the cost of one)."""
        layout = self._layout
        experts = self._experts
        elements = tokens * self._hidden
        all_reduce = self.network.all_reduce(BF16_BYTES * elements, layout.tp)
        # Tensor parallelism reduces after each attention layer, each MLP and each layer of experts.
        all_reduces = self._layers + self._mlp_layers + self._moe_layers
        if layout.dp == 1 or experts is None:
            # Every GPU has every token, so none is dispatched.
            return [(all_reduces, all_reduce)]

        gpu_elements = tokens * (experts.latent_width or self._hidden) / layout.tp
        # Tokens travel to the experts in the format in which those multiply, and come back in BF16.
        dispatch_bytes = gpu_elements * self._expert_format.activation_bytes
        combine_bytes = gpu_elements * BF16_BYTES
        expert_tp = self._gpus // layout.ep
        return [
            (all_reduces - self._moe_layers, all_reduce),
            (self._moe_layers, self.network.all_to_all(dispatch_bytes, experts.active, layout.ep)),
            (self._moe_layers, self.network.all_to_all(combine_bytes, experts.active, layout.ep)),
            (self._moe_layers, self.network.all_reduce(combine_bytes * expert_tp, expert_tp)),
        ]


def _expected_maximum(samples: int) -> float:
    """Return the mean of the largest of so many standard normal samples, by Blom's approximation."""
    return NormalDist().inv_cdf((samples - 0.375) / (samples + 0.25))
