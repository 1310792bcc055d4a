"""A cluster's shape says which parts it has. Nothing is shown or advised about a part that it lacks."""

from collections.abc import Collection
from typing import Self

from pydantic import Field

from twin.schema import Message
from twin.specs.roles import DISAGGREGATED_ROLES, ROLES, Role
from twin.telemetry.declaration import Declaration
from twin.telemetry.figures import Figures


class ClusterShape(Message):
    """A cluster has these parts, by its declaration and by what its agents report."""

    roles: tuple[Role, ...] = Field(description="The cluster has a pool of each of these roles.")
    has_store: bool = Field(description="The cluster's nodes share a store of KV.")

    @classmethod
    def of(cls, declaration: Declaration, reported_roles: Collection[Role], store_is_reported: bool) -> Self:
        """Prefill and decode imply each other and, unless it is declared otherwise, a store."""
        roles = {*declaration.roles, *reported_roles} or {"colocated"}
        is_disaggregated = not roles.isdisjoint(DISAGGREGATED_ROLES)
        if is_disaggregated:
            roles.update(DISAGGREGATED_ROLES)
        has_store = declaration.has_store
        if has_store is None:
            has_store = is_disaggregated or store_is_reported
        return cls(roles=tuple(role for role in ROLES if role in roles), has_store=has_store)

    @property
    def is_disaggregated(self) -> bool:
        """The cluster has a prefill and a decode pool, with or without a colocated one."""
        return "prefill" in self.roles

    @property
    def has_read_paths(self) -> bool:
        """Cached KV can reach prefill from the store by either of two pools."""
        return self.is_disaggregated and self.has_store

    @property
    def prefilling_roles(self) -> tuple[Role, ...]:
        """These pools compute prompts, and so are the ones that wait for cached KV."""
        return tuple(role for role in self.roles if role != "decode")


def roles_reported(of_nodes: Collection[Role], of_engines: Collection[Role]) -> set[Role]:
    """Return the pools that reports show. A host with no role and no engine, as a router's, is in none."""
    return {*of_engines, *(role for role in of_nodes if role != "colocated")}


def shape_of_figures(figures: Figures, declaration: Declaration, store_is_reported: bool) -> ClusterShape:
    """Return the shape of a cluster in a past range, of which only the figures are kept."""
    roles = roles_reported(figures.nodes_reporting.known(), figures.engines_reporting.known())
    was_read = bool(figures.storage_read_s or figures.hit_rate_by_tier.get("storage"))
    return ClusterShape.of(declaration, roles, store_is_reported or was_read)
