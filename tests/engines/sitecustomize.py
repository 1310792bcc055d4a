"""Python runs this as each process of an engine starts, since `rig.py` puts it on their path."""

import gc

# With the usual threshold of 700, collections take over a quarter of the time that vLLM needs to import.
gc.set_threshold(100_000)
