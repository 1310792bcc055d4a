"""Tokens and login links are random secrets. Only a secret's digest is stored."""

import secrets
from hashlib import sha256

SECRET_BYTES = 32


def new_secret() -> str:
    return secrets.token_urlsafe(SECRET_BYTES)


def digest(secret: str) -> str:
    """Return the hash that is stored. A random secret cannot be guessed, so it needs no slow hash."""
    return sha256(secret.encode()).hexdigest()
