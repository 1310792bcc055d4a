"""Commands that keep clusters and policies in git. They go through the API if given a server."""

import json
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

from typer import Argument, Option

from controlplane.access.actors import COMMAND_LINE
from controlplane.cli.bootstrap import start_django
from controlplane.cli.remote import Server, call
from twin.errors import validated


def apply(
    file: Annotated[Path, Option("--file", "-f", help="A manifest, as `export` writes.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would change.")] = False,
    server: Server = None,
) -> None:
    """Create and change clusters and their policies from a file, all or none."""
    from twin.io.files import inline_files, read_mapping
    from twin.schema import brief
    from twin.specs.manifest import Manifest

    data = read_mapping(file)
    for entry in data["clusters"] if isinstance(data.get("clusters"), list) else ():
        inline_files(entry, file.parent)
    manifest = validated(Manifest, data, file)
    if server:
        results = call(server, f"apply?dry_run={dry_run}", json.dumps(data, default=brief).encode())[
            "clusters"
        ]
    else:
        start_django()
        from controlplane.manifests import services

        results = services.apply(COMMAND_LINE, manifest, dry_run)
    for result in results:
        print(f"{result['cluster']}: {result['outcome']}{' (dry run)' * dry_run}")
        for change in result["changes"]:
            before, after = json.dumps(change["before"]), json.dumps(change["after"])
            print(f"  {change['key']}: {before:.200} -> {after:.200}")


def export(
    clusters: Annotated[list[str] | None, Argument(help="By default all.")] = None, server: Server = None
) -> None:
    """Print clusters and their policies as a manifest."""
    import yaml

    if server:
        manifest = call(server, "export?" + urlencode({"cluster": clusters or []}, doseq=True))
    else:
        start_django()
        from controlplane.manifests import services

        manifest = services.export(COMMAND_LINE, clusters or [])
    print(yaml.safe_dump(manifest, sort_keys=False, default_flow_style=None), end="")
