"""Compares the twin with published measurements. Each module gives its targets and its part of the accuracy page."""
