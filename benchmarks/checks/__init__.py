"""Compares the twin with published measurements. Each module gives its part of the accuracy page."""
