"""Steady-state serving in closed form, on the simulator's cost model."""
