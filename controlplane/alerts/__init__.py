"""This app raises alerts about conditions that persist, and tells a webhook of them."""
