"""The cost model says how long a step takes and what fits in memory, from dimensions and spec sheets.

Start with `instance.py`, which has the one formula for each of a prefill pass, a decode step and a mixed
step, and with `packing.py`, which decides what goes into a prefill pass.
"""
