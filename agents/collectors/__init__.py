"""Each file here reads one source of figures. The node agent and the Prometheus source share them.

A collector is a function that returns what it read. It raises `Absent` if there is nothing to read, and any
other error if reading fails. To run a new one on each host, add it to `HostMonitor` in agents/node/host.py.
To read another engine's metrics, add their names to `dialects`.
"""
