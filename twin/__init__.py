"""Twinpath's domain, as a library. The names in `__all__` are public; the modules behind them are not."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twin.cost.bounds import bottleneck_free_range, gb_per_pflop
    from twin.errors import InputError
    from twin.io.files import load_model, load_scenario
    from twin.simulator.run import simulate

__all__ = ["InputError", "bottleneck_free_range", "gb_per_pflop", "load_model", "load_scenario", "simulate"]

_MODULES = ("errors", "cost.bounds", "io.files", "simulator.run")


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a node agent never pays for NumPy."""
    for module in _MODULES if name in __all__ else ():
        if value := getattr(import_module(f"twin.{module}"), name, None):
            return value
    raise AttributeError(f"module 'twin' has no attribute {name!r}")
