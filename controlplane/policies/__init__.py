"""Each cluster's policy, as a series of revisions that never change."""
