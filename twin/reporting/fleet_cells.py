"""The cells that the rows of a plan and of the advice have in common: ranges, pools and caveats."""

from collections.abc import Callable

from twin.analysis.sizing.design import PoolLayout
from twin.analysis.sizing.promise import Bounds
from twin.specs.roles import ROLES, Role


def with_range(value: float | None, bounds: Bounds | None, formatted: Callable[[float | None], str]) -> str:
    """Return a cell such as `48`, with `(32 to 80)` on a second line."""
    if bounds is None:
        return formatted(value)
    return f"{formatted(value)}\n({formatted(bounds.low)} to {formatted(bounds.high)})"


def common_caveats(caveats_by_row: list[list[str]]) -> list[str]:
    """Return the caveats that every row has, so that they can be said once."""
    first, *others = caveats_by_row or [[]]
    return [caveat for caveat in first if all(caveat in caveats for caveats in others)]


def bounds_cells(column: str, bounds: Bounds | None) -> dict[str, object]:
    return {
        f"{column}_low": bounds.low if bounds else None,
        f"{column}_high": bounds.high if bounds else None,
    }


def describe_pools(pools: dict[Role, PoolLayout]) -> str:
    return "; ".join(f"{role}: {layout}" for role, layout in pools.items())


def pool_cells(pools: dict[Role, PoolLayout]) -> dict[str, object]:
    """Return the CSV cells of every role. Those of a pool that is not there are empty."""
    return {
        f"{role}_{key}": getattr(pools.get(role), key, None)
        for role in ROLES
        for key in PoolLayout.model_fields
    }
