"""Stand-ins for vLLM and SGLang: their protocols and metrics, at the pace of the twin's cost model.

A request passes through one of the `apis`, which renders its prompt with `template`. The `engine` then
obtains the prompt's KV and decodes, at the pace of its `timer`, and the API writes the filler `answer`.

To emulate another engine, subclass `EmulatedEngine` in a new file, and add it to `ENGINES` in `main`.
"""
