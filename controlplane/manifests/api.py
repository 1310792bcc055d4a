from ninja import Query, Router

from controlplane.manifests import services
from controlplane.rest import ApiRequest, Json
from twin.specs.manifest import Manifest

router = Router(tags=["manifests"])


@router.get("export", response=Json)
def export(request: ApiRequest, cluster: Query[list[str]] = []) -> Json:  # noqa: B006 (Ninja copies it)
    """The clusters named, or all, as a manifest that `apply` takes."""
    return services.export(request.auth, cluster)


@router.post("apply", response=Json)
def apply(request: ApiRequest, manifest: Manifest, dry_run: bool = False) -> Json:
    """Creates and changes clusters and their policies, all or none. It deletes nothing."""
    return {"dry_run": dry_run, "clusters": services.apply(request.auth, manifest, dry_run)}
