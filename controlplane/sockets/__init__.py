"""The two WebSockets, and what a web process shares between its connections."""
