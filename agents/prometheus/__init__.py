"""The Prometheus source reads a fleet from the Prometheus that it already has, with the same collectors."""
