"""The roles that a pool of engines can have."""

from typing import Literal, get_args

Role = Literal["prefill", "decode"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Code that has a cluster loops over `Cluster.pools`. This is for code that has none, such as telemetry's."""
