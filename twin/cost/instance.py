"""One instance's room for KV, and the time of its prefill passes, decode steps and mixed steps.

The simulators, the closed forms and the emulated engines all take their times from here.
"""

from math import ceil, hypot
from typing import Final, Self

from twin.cost.attention import AttentionCost
from twin.cost.batches import DecodeBatch, PrefillBatch
from twin.cost.precision import require_support
from twin.cost.roofline import ForwardPass, Roofline
from twin.models.attention.base import KvDtype
from twin.models.model import Model
from twin.models.precision import Precision
from twin.specs.calibration import Calibration
from twin.specs.cluster import ClusterSpec, Layout, Mtp
from twin.specs.hardware import Hardware
from twin.specs.roles import Role

USABLE_HBM: Final = 0.9
"""Weights and KV may fill this share of HBM. The rest holds activations, graphs and communication buffers."""


class StepCost:
    """The cost of one prefill pass, decode step or mixed step, on healthy GPUs and idle NICs."""

    def __init__(self, seconds: float, nic_bytes: float, nic_collectives: int) -> None:
        self.seconds = seconds
        self.nic_bytes = nic_bytes
        """Collectives send this many bytes through each compute NIC."""
        self.nic_collectives = nic_collectives
        """This many collectives use the compute NICs. Each may have to wait behind KV."""


class InstanceCost:
    def __init__(
        self,
        model: Model,
        hardware: Hardware,
        layout: Layout,
        precision: Precision,
        kv_dtype: KvDtype,
        calibration: Calibration,
        mtp: Mtp,
        kv_cache_tokens: int | None = None,
    ) -> None:
        """An engine's KV space is what the weights leave of its HBM, unless `kv_cache_tokens` gives it."""
        gpu = hardware.gpu
        require_support(model, precision, gpu)
        self.model = model
        self.hardware = hardware
        self.layout = layout
        self.calibration = calibration
        self.mtp = mtp
        self.layers = model.layers
        self.prompt_token_s = calibration.prompt_token_s
        self.roofline = Roofline(model, hardware, layout, precision, calibration)
        self.network = self.roofline.network
        self.attention = AttentionCost(
            model,
            kv_dtype,
            layout.tp,
            flops_per_s=calibration.sustained_flops_per_s(gpu.tflops["bf16"])
            * calibration.attention_efficiency,
            bytes_per_s=gpu.hbm_gb_per_s * 1e9 * calibration.kv_read_efficiency,
        )

        # These sizes are for each GPU.
        self.weight_bytes = self.roofline.weight_bytes
        self.usable_hbm_bytes = gpu.hbm_gib * 2**30 * USABLE_HBM
        # These sizes are for a whole engine of `tp` GPUs.
        self.kv_bytes_per_token = model.kv_bytes_per_token(kv_dtype, layout.tp)
        self.state_bytes = model.state_bytes_per_sequence(kv_dtype, layout.tp)
        self.window_bytes_per_token = model.window_bytes_per_token(kv_dtype, layout.tp)
        self.kv_cache_tokens = kv_cache_tokens
        if kv_cache_tokens:
            self.kv_capacity_bytes = kv_cache_tokens * self.kv_bytes_per_token + self.state_bytes
        else:
            self.kv_capacity_bytes = int((self.usable_hbm_bytes - self.weight_bytes) * layout.tp)

        # With MTP, a step checks each sequence's draft tokens beside its last accepted one.
        self.queries = 1 + mtp.draft_tokens
        self._steps_without_attention: dict[tuple[float, float], StepCost] = {}

    @classmethod
    def of(cls, cluster: ClusterSpec, role: Role, layout: Layout | None = None) -> Self:
        """Return the cost of an instance of the pool, in the pool's own layout unless another is given."""
        pool = cluster.pool(role)
        own_layout = cluster.layout(role)
        layout = layout or own_layout
        return cls(
            cluster.model,
            pool.hardware,
            layout,
            cluster.precision or cluster.model.precision,
            cluster.kv_dtype,
            cluster.calibration,
            cluster.mtp,
            pool.kv_cache_tokens if layout == own_layout else None,  # It was measured in that layout.
        )

    @property
    def gathering_steps(self) -> int:
        """A colocated instance that is decoding lets this many more steps begin before it takes a prompt.

        Its scheduler works ahead of the GPUs, and data-parallel engines wait so as to prefill together.
        Prompts that arrive meanwhile are taken too, so they wait half as long on average.
        """
        steps = ceil(self.calibration.admission_steps - 1)  # It has waited for the step under way already.
        if self.layout.dp > 1:
            steps += round(2 * self.calibration.balance_steps)
        return max(0, steps)

    def prefill_pass(self, batch: PrefillBatch) -> StepCost:
        """Time one pass over prompt chunks."""
        forward = self.roofline.forward(batch.tokens, batch.all_tokens, batch.sequences)
        seconds = self._eager_s(forward) + batch.prompts_s
        return StepCost(seconds, forward.nic_bytes, forward.nic_collectives)

    def decode_attention_s(self, context_tokens: float) -> float:
        """Return the attention time that one running sequence adds to each step of its engine."""
        return self.attention.decode_s(context_tokens, self.queries)

    def decode_step(self, sequences: float, all_sequences: float, attention_s: float) -> StepCost:
        """Time one step, which gives each running sequence `mtp.tokens_per_step` tokens on average.

        `sequences` is the most on any engine, and `all_sequences` is the instance's total.
        `attention_s` is the largest sum of `decode_attention_s` over one engine's sequences.
        """
        # The simulator asks about the same few batch sizes millions of times.
        rest = self._steps_without_attention.get((sequences, all_sequences))
        if rest is None:
            rest = self._step_without_attention(sequences, all_sequences)
            self._steps_without_attention[sequences, all_sequences] = rest
        return StepCost(rest.seconds + attention_s, rest.nic_bytes, rest.nic_collectives)

    def mixed_step(self, prompts: PrefillBatch, running: DecodeBatch) -> StepCost:
        """Time one pass that computes prompt chunks and also advances the running sequences by a step."""
        queries = running.sequences * self.queries
        all_queries = running.all_sequences * self.queries
        forward = self.roofline.forward(
            prompts.tokens + queries, prompts.all_tokens + all_queries, prompts.sequences + queries
        )
        drafting_s = self._drafting_s(running.sequences, running.all_sequences)
        seconds = self._eager_s(forward) + prompts.prompts_s + running.attention_s + drafting_s
        return StepCost(seconds, forward.nic_bytes, forward.nic_collectives)

    def _step_without_attention(self, sequences: float, all_sequences: float) -> StepCost:
        queries = sequences * self.queries
        forward = self.roofline.forward(queries, all_sequences * self.queries, queries)
        seconds = forward.seconds_with_overhead(self._drafting_s(sequences, all_sequences))
        return StepCost(seconds, forward.nic_bytes, forward.nic_collectives)

    def _drafting_s(self, sequences: float, all_sequences: float) -> float:
        """Return the time to draft the next step's tokens. Each draft runs one more layer and the LM head."""
        if not self.mtp.draft_tokens or not sequences:
            return 0
        layer_s = self.roofline.forward(sequences, all_sequences, sequences).seconds / self.layers
        return self.mtp.draft_tokens * (layer_s + self.roofline.head_read_s + self.calibration.draft_s)

    def _eager_s(self, forward: ForwardPass) -> float:
        """Return the time of a pass outside a CUDA graph, where a small one waits for the host's launches."""
        gpu_s = forward.seconds
        stall_s = hypot(gpu_s, self.roofline.launch_s) - gpu_s
        return forward.seconds_with_overhead(stall_s)
