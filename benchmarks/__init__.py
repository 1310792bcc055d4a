"""Each module prints its figures last, and fails if one misses its target."""
