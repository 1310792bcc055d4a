"""These modules answer questions with the twin: estimates, capacity, what-if runs, plans and calibration."""
