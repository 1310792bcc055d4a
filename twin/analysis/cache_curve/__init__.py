"""The hit rate of one LRU prefix cache at every size, from one pass over a workload.

`pace.py` and `timeline.py` put the requests in order. `reuses.py` finds the earlier request that last used
each part of a prompt, and `distances.py` how much other KV was used in between. A cache that is larger than
that still holds the part (Mattson and others, 1970). `curve.py` adds those up for each size.
"""
