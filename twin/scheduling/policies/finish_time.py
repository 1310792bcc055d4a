"""This read policy picks the node that would finish the read first, or splits the read between both."""

from typing import Final

from twin.scheduling.ledger import NodeLoad
from twin.scheduling.policies.base import ReadChoice, ReadPolicy

SPLIT_GAIN: Final = 0.1
"""A split read takes room in two buffers, so it must finish this much sooner than a whole one."""


class EarliestFinish(ReadPolicy):
    """Times here are tokens over bytes a second. They are only compared, so their unit does not matter."""

    uses_read_rates = True

    def choose(self, hit_tokens: int, prefill: NodeLoad, decode: NodeLoad) -> ReadChoice:
        decode_tokens = self._decode_tokens(hit_tokens, prefill, decode)
        if decode_tokens == 0:
            return ReadChoice(0, "prefill would finish the read soonest")
        if decode_tokens == hit_tokens:
            return ReadChoice(hit_tokens, "decode would finish the read soonest")
        return ReadChoice(decode_tokens, "a split would finish the read soonest")

    def _decode_tokens(self, tokens: int, prefill: NodeLoad, decode: NodeLoad) -> int:
        if not decode.read_bytes_per_s:
            return 0
        if not prefill.read_bytes_per_s:
            return tokens
        prefill_time = (prefill.read_queue_tokens + tokens) / prefill.read_bytes_per_s
        decode_time = (decode.read_queue_tokens + tokens) / decode.read_bytes_per_s
        if self.settings.split_reads:
            all_tokens = prefill.read_queue_tokens + decode.read_queue_tokens + tokens
            split_time = all_tokens / (prefill.read_bytes_per_s + decode.read_bytes_per_s)
            # Decode takes as many whole blocks as make both nodes finish together.
            even_part = split_time * decode.read_bytes_per_s - decode.read_queue_tokens
            part = round(even_part / self.block_tokens) * self.block_tokens
            if 0 < part < tokens and split_time <= (1 - SPLIT_GAIN) * min(prefill_time, decode_time):
                return part
        return tokens if decode_time < prefill_time else 0
