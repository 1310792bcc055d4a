"""Clusters, with their nodes, NICs and instances."""
