"""A protocol sends a request to one kind of engine. A new one is a file here, and an entry in `table`."""
