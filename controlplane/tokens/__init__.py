"""Bearer tokens, for scripts and for agents."""
