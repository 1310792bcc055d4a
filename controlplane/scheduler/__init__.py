"""This app makes and keeps each cluster's plans, and drains nodes through them."""
