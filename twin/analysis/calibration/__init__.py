"""Calibration fits the cost model's parameters to measurements. Each `from_` file takes one kind of them."""
