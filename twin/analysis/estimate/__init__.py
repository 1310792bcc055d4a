"""An estimate is steady-state serving in closed form, on the simulator's cost model."""
