"""This app stores the agents' samples, and folds them into each cluster's state and history."""
