"""Troubles that persist, and the webhook that is told of them."""
