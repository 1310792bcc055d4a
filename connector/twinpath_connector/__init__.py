"""DualPath for vLLM. Only the subpackage `engine` imports vLLM, so the path probe can use the rest."""


def __getattr__(name: str) -> type:
    """Give vLLM the class that `kv_connector` names, without importing vLLM for anyone else."""
    if name != "DualPathConnector":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from twinpath_connector.engine.connector import DualPathConnector

    return DualPathConnector
