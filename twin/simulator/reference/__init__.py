"""The reference model: the simulated cluster again, as SimPy processes that take no shortcuts.

Start with `serving.py`, which tells the story of one request. `docs/reference-model.md` is the guide.
"""
