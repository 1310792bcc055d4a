"""Stand-ins for vLLM and SGLang: their protocols and metrics, at the pace of the twin's cost model.

To emulate another engine, subclass `EmulatedEngine` in a new file, and add it to `ENGINES` in `main`.
"""
