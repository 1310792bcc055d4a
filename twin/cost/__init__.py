"""The cost model: how long a forward pass takes and what fits in memory, from dimensions and spec sheets."""
