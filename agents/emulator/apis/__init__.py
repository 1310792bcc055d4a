"""The engines' HTTP APIs. Each API has a class for what the engines share, and a subclass for each."""
