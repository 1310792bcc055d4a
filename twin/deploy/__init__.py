"""This package turns a scenario into the files that deploy it. `bundle.py` is its entrance.

`obstacles.py` says what each engine cannot do of a scenario, and `vllm.py` and `sglang.py` write the
commands for the rest. `processes.py` gives each command its host, GPUs and ports. For Kubernetes,
`pods.py` does that, and `values.py` writes the commands as the Helm chart's values.
"""
