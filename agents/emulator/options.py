"""The settings that an operator would give to a real engine on its command line."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    served_model_name: str | None = None
    """By default the model is served under the name of its preset."""
    max_model_len: int | None = None
    """By default a prompt and its answer may fill one rank's KV cache."""
    max_queued_requests: int | None = None
    response_store: bool = False
    omit_prefill_cached_tokens: bool = False
    """vLLM's handover lacks `remote_prefill_cached_tokens`."""
