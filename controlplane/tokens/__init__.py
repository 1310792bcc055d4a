"""This app holds the bearer tokens of scripts and agents."""
