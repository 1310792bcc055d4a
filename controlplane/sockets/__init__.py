"""These are the agents' and the browser's WebSockets, and what a web process shares between connections."""
