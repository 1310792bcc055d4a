"""A paced workload is any workload or trace, played at a set request rate and starting in steady state.

`sessions` holds its turns, and `arrivals` says when requests are sent. `pacer` chooses who sends each one,
and `footprint` says how long caches hold a prefix, which settles the hits of those who began before the run.
"""
