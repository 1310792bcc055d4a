"""This app turns a live cluster into a scenario, rehearses policies on it, and tracks the twin's drift."""
