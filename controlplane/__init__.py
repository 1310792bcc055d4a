"""The Django project. This file imports nothing, so that the command line starts quickly."""
