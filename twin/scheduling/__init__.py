"""The scheduler places requests. It has no clock, does no I/O, and never sees an output's length.

Read `dispatcher.py` first, then `scheduler.py`, then the paper's rules in `policies/balanced.py`.
"""
