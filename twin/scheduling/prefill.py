"""Choosing a prefill engine."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence

from twin.scheduling.ticket import Ticket

REMEMBERED_PREFIXES = 1_000_000
BALLAST = 2**200
"""Tokens added to what is to be avoided, so that no rule finds it light enough."""


class PrefillLedger:
    """Each engine's unfinished prompt tokens, and each node's tokens still to be read."""

    def __init__(self, nodes: int, engines_per_node: int, engines_by_node: Sequence[int] = ()) -> None:
        """`engines_by_node` is for nodes of which some have fewer than `engines_per_node`."""
        self.per_node = engines_per_node
        self.tokens = [[0] * engines for engines in engines_by_node or [engines_per_node] * nodes]
        self.read_queue = [0] * nodes
        self.speeds = [1.0] * nodes
        """Of each node's reads, against the rate for which alpha is set."""
        self._lightest = [0] * nodes
        self._turn = -1
        self._homes = OrderedDict[Hashable, int]()

    def add(self, engine: int, tokens: int) -> None:
        node = engine // self.per_node
        engines = self.tokens[node]
        engines[engine % self.per_node] += tokens
        self._lightest[node] = min(engines)

    def balanced(self, alpha_tokens: float, beta_tokens: float) -> int | None:
        """The lightest engine not over beta, on a node whose read queue is within alpha if there is one."""
        lightest = self._lightest
        least = min(lightest)
        if least > beta_tokens:
            return None
        node = lightest.index(least)
        if node <= self._turn and lightest.count(least) > 1:  # ties go round, or quiet nodes would stay idle
            node = lightest.index(least, self._turn + 1) if least in lightest[self._turn + 1 :] else node
        if self.read_queue[node] > alpha_tokens * self.speeds[node]:
            short = [
                other
                for other, (queued, speed) in enumerate(zip(self.read_queue, self.speeds, strict=True))
                if queued <= alpha_tokens * speed and lightest[other] <= beta_tokens
            ]
            node = min(short, key=lightest.__getitem__, default=node)
        self._turn = node
        return node * self.per_node + self.tokens[node].index(lightest[node])

    def round_robin(self) -> int:
        while True:
            self._turn = (self._turn + 1) % (len(self.tokens) * self.per_node)
            rank, node = divmod(self._turn, len(self.tokens))
            if rank < len(self.tokens[node]) and self.tokens[node][rank] < BALLAST:
                return node * self.per_node + rank

    def by_affinity(self, ticket: Ticket, beta_tokens: float) -> int | None:
        """The engine that last saw half or more of this prompt, unless it is over beta; else the lightest."""
        engine = self._home(ticket.prefix)
        if engine is None or self.tokens[engine // self.per_node][engine % self.per_node] > beta_tokens:
            engine = self.balanced(float("inf"), beta_tokens)
        if engine is not None:
            for key in ticket.prefix:
                self._homes[key] = engine
                self._homes.move_to_end(key)
            while len(self._homes) > REMEMBERED_PREFIXES:
                self._homes.popitem(last=False)
        return engine

    def inherit_prefixes(self, old: "PrefillLedger", numbers: Mapping[int, int]) -> None:
        """Remember which engine saw each prefix. `numbers` has each old engine's new number, or -1."""
        self._homes = OrderedDict(
            (key, numbers[engine]) for key, engine in old._homes.items() if numbers[engine] >= 0
        )

    def _home(self, prefix: Sequence[Hashable]) -> int | None:
        return next(
            (self._homes[key] for key in reversed(prefix[len(prefix) // 2 :]) if key in self._homes), None
        )
