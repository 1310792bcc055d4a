"""This app stores each cluster's policy as a series of revisions that never change."""
