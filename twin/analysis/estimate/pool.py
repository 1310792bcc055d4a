"""A pool of like workers in steady state."""

from math import ceil, expm1

from twin.analysis.estimate.points import OperatingPoint, Workers
from twin.cost.instance import USABLE_HBM, InstanceCost
from twin.errors import InputError
from twin.specs.calibration import Calibration


class WorkerPool:
    def __init__(self, point: OperatingPoint, workers: Workers, calibration: Calibration) -> None:
        layout, self.point = workers.layout, point
        self.cost = cost = InstanceCost(
            point.model, point.hardware, layout, point.precision, point.kv_dtype, calibration, point.mtp
        )
        self.dp, self.batches = layout.dp, workers.count * workers.stages
        """Each pipeline stage is busy with a batch of its own."""
        self.gpus = self.batches * layout.gpus

        weight_bytes, hbm_bytes = cost.weight_bytes / workers.stages, cost.usable_hbm_bytes / USABLE_HBM
        request_bytes = (point.context_tokens * cost.kv_bytes_per_token + cost.state_bytes) / layout.tp
        if weight_bytes + request_bytes / workers.stages > hbm_bytes:
            raise InputError(
                f"does not fit at {layout}: {weight_bytes / 1e9:.1f} GB of weights + "
                f"{request_bytes / 1e9:.1f} GB "
                f"for one request is over each GPU's {hbm_bytes / 1e9:.1f} GB"
            )
        self.capacity = (
            self.batches * self.dp * max(1, (cost.usable_hbm_bytes - weight_bytes) // request_bytes)
        )
        """Requests that HBM holds at once."""
        self._attention_s = cost.attention.decode_s(point.context_tokens, 1 + point.mtp.draft_tokens)
        self._prompt_s = cost.prompt_s(point.input_tokens, 0)

    def _busiest(self, running: float) -> tuple[float, float]:
        batch = max(1, running / self.batches)
        return max(1, batch / self.dp), batch

    def decode_step_s(self, running: float) -> float:
        engine, batch = self._busiest(running)
        return self.cost.decode(engine, batch).seconds + engine * self._attention_s

    def prefill_s(self, prompts: float, running: float = 0) -> float:
        """One worker's time for `prompts` that arrive together, in passes shared with `running` decodes."""
        engine, batch = self._busiest(running) if running else (0, 0)
        most = max(1, prompts / self.dp)
        passes = ceil(most * self.point.input_tokens / self.point.batch_tokens - 1e-9)
        each = self.point.input_tokens / passes
        forward = self.cost.prefill(most * each + engine, prompts * each + batch, most + engine)
        return passes * (forward.seconds + engine * self._attention_s) + most * self._prompt_s

    def prompts_per_s(self) -> float:
        """With every pass full."""
        prompts = self.dp * max(1, self.point.batch_tokens // self.point.input_tokens)
        return self.batches * prompts / self.prefill_s(prompts)

    def mixed_step_s(self, running: float) -> float:
        """The mean step when others' prompts interrupt: each finished answer is replaced by a new prompt."""
        steps = self.point.output_tokens / self.point.mtp.tokens_per_step
        prompts = max(0, running / self.batches - 1) / steps
        if not prompts:
            return self.decode_step_s(running)
        interrupted = -expm1(-prompts)
        mixed_s = self.prefill_s(prompts / interrupted, running)
        return (1 - interrupted) * self.decode_step_s(running) + interrupted * mixed_s
