"""Each module here compares the twin with published measurements, and writes part of the accuracy page."""
