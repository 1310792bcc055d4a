"""Real vLLM engines on a CPU, for the tests, the benchmark and `make run-engines`."""
