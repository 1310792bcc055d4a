"""Reads a fleet from the Prometheus that it already has, through the collectors' mappings."""
