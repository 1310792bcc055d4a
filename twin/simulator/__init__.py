"""A discrete-event model of a cluster. Its cost follows requests, never tokens, layers or blocks."""
