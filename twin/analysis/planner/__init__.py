"""The planner searches for the deployments that serve a workload best.

`variants` lists what may be chosen, `candidates` rates every deployment in closed form, and `evaluation`
simulates one. `hardware_search` alternates between the two for one kind of hardware. `search` sets the kinds
side by side, `verdict` says which wins, and `recommendation` holds what is found.
"""
