"""Specs are data only: Pydantic models that files, the API, the agents' socket and forms all share."""
