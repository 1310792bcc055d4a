"""The agents run on GPU hosts. Their only public interface is the `twinpath-agent` command."""

import warnings
from pathlib import Path

# openai-agents installs into this same folder. Its users would otherwise see only "cannot import name".
if Path(__file__).with_name("function_schema.py").exists():
    warnings.warn(
        "Twinpath has overwritten a file of openai-agents, because both have a package named `agents`. "
        "Uninstall Twinpath here, reinstall openai-agents, and give Twinpath an environment of its own, "
        "as `uv tool install` does.",
        stacklevel=1,
    )
