"""Alerts about conditions that persist, and the webhook that is told of them."""
