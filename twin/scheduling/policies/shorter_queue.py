"""The DualPath paper's read policy: the node with the shorter read queue reads the whole request."""

from twin.scheduling.ledger import NodeLoad
from twin.scheduling.policies.base import ReadChoice, ReadPolicy


class ShorterQueue(ReadPolicy):
    def choose(self, hit_tokens: int, prefill: NodeLoad, decode: NodeLoad) -> ReadChoice:
        if decode.read_queue_tokens < prefill.read_queue_tokens:
            return ReadChoice(hit_tokens, "decode's read queue is shorter")
        return ReadChoice(0, "prefill's read queue is no longer than decode's")
