"""Trajectories of turns, generated or read from a trace."""
