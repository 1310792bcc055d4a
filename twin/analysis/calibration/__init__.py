"""Calibration fits the cost model's parameters to measurements."""
