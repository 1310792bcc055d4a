from ninja import Query, Router

from controlplane.access.api_request import ApiRequest
from controlplane.errors import Conflict, NotFound
from controlplane.manifests import services
from controlplane.manifests.schemas import AppliedManifest, ExportedManifest
from controlplane.rest import refusals
from twin.specs.manifest import Manifest

router = Router(tags=["manifests"])


@router.get("export", response={200: ExportedManifest, **refusals(NotFound)})
def export(request: ApiRequest, cluster: Query[list[str]] = []) -> ExportedManifest:  # noqa: B006 (it is copied)
    """Return the named clusters, or all of them, as a manifest that `apply` takes."""
    return services.export(request.auth, cluster)


@router.post("apply", response={200: AppliedManifest, **refusals(NotFound, Conflict)})
def apply(request: ApiRequest, manifest: Manifest, dry_run: bool = False) -> AppliedManifest:
    """Create and change clusters and their policies, all or none. Nothing is deleted."""
    return services.apply(request.auth, manifest, dry_run)
