"""This package is the Django project. It imports nothing, so that the command line starts quickly."""
