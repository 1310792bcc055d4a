"""This app keeps each cluster's scaling advice, and applies it to simulated clusters."""
