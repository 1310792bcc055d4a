"""The path probe moves real bytes over both read paths, from storage as far as prefill's host memory.

`server` runs on each host. `main` is the driver, which replays a workload's loads on those servers.
"""
