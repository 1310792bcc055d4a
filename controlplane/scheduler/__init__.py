"""This app makes and keeps each cluster's plans, and drains nodes and instances through them."""
