"""A protocol sends a request to a pair of engines. A new one is a file here, and an entry in `table`."""
