"""This app raises alerts about conditions that persist, and delivers them to each destination."""
