"""This app stores clusters, with their nodes, NICs and instances."""
