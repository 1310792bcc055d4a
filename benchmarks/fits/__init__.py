"""Fits the catalog's calibrations to published measurements. Each module is one set of measurements."""
