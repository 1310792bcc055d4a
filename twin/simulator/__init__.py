"""Two discrete-event models of a cluster: the fast one here, and the plain SimPy one in `reference/`.

The fast model's cost follows requests, never tokens, layers or blocks. `twin.py` joins its parts, and tells
a request's life in order.
"""
