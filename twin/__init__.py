"""Twinpath's domain, as a library. The names in `__all__` are public; the modules behind them are not."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twin.cost.bounds import bottleneck_free_range, gb_per_pflop
    from twin.errors import InputError
    from twin.io.files import load_model, load_scenario
    from twin.simulator.run import simulate

__all__ = ["InputError", "bottleneck_free_range", "gb_per_pflop", "load_model", "load_scenario", "simulate"]

_MODULES = {
    "InputError": "twin.errors",
    "bottleneck_free_range": "twin.cost.bounds",
    "gb_per_pflop": "twin.cost.bounds",
    "load_model": "twin.io.files",
    "load_scenario": "twin.io.files",
    "simulate": "twin.simulator.run",
}


def __getattr__(name: str) -> Any:
    """Import a public name on its first use, so that a node agent never pays for NumPy."""
    if name not in _MODULES:
        raise AttributeError(f"module 'twin' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
