"""Pydantic models shared by files, the API, the agents' socket and forms."""
