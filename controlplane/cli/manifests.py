"""The commands here keep clusters and policies in git. Given a server, they go through its API."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from controlplane.access.actors import COMMAND_LINE
from controlplane.cli.bootstrap import start_django
from controlplane.cli.remote import Server, connect
from twin.errors import validated
from twin.io.terminal import say

if TYPE_CHECKING:
    from controlplane.manifests.schemas import AppliedManifest

MAX_SHOWN_CHARACTERS = 200


def apply(
    file: Annotated[Path, Option("--file", "-f", help="A manifest, as `export` writes.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would change.")] = False,
    server: Server = None,
) -> None:
    """Create and change clusters and their policies from a file, all or none."""
    from controlplane.manifests.schemas import AppliedManifest
    from twin.schema import brief
    from twin.specs.manifest import Manifest

    document = _read_manifest(file)
    manifest = validated(Manifest, document, file)
    if server:
        body = json.dumps(document, default=brief).encode()
        applied = connect(server).post("apply", body, AppliedManifest, dry_run=dry_run)
    else:
        start_django()
        from controlplane.manifests import services

        applied = services.apply(COMMAND_LINE, manifest, dry_run)
    _print_outcomes(applied)


def _read_manifest(file: Path) -> dict[str, Any]:
    """Return the manifest with the files that it names put inline, since the server opens no path."""
    from twin.io.files import inline_files, read_mapping

    document = read_mapping(file)
    entries = document.get("clusters")
    if isinstance(entries, list):
        for entry in entries:
            inline_files(entry, file.parent)
    return document


def _print_outcomes(applied: "AppliedManifest") -> None:
    suffix = " (dry run)" if applied.dry_run else ""
    for result in applied.clusters:
        say(f"{result.cluster}: {result.outcome}{suffix}")
        for change in result.changes:
            before = json.dumps(change.before)[:MAX_SHOWN_CHARACTERS]
            after = json.dumps(change.after)[:MAX_SHOWN_CHARACTERS]
            say(f"  {change.key}: {before} -> {after}")


def export(
    clusters: Annotated[
        list[str] | None, Argument(help="The clusters to export. By default all are exported.")
    ] = None,
    server: Server = None,
) -> None:
    """Print clusters and their policies as a manifest."""
    import yaml

    names = clusters or []
    if server:
        document = connect(server).request("GET", "export", cluster=names)
    else:
        start_django()
        from controlplane.manifests import services

        document = services.export(COMMAND_LINE, names).model_dump()
    print(yaml.safe_dump(document, sort_keys=False, default_flow_style=None), end="")
