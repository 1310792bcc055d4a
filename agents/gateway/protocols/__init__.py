"""How a request is sent to a pair of engines. A new protocol is a file, and an entry in `table`."""
