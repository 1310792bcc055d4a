"""The planner searches for the layouts that serve a workload best."""
