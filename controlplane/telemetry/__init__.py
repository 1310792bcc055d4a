"""Samples from agents, the present that they describe, and history."""
