"""The panels that make up a cluster's pages."""
