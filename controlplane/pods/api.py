from ninja import Router

from controlplane.access.api_request import ApiRequest
from controlplane.clusters import services as clusters
from controlplane.pods import services
from controlplane.pods.schemas import PodsOfCluster

router = Router(tags=["pods"])


@router.get("clusters/{name}/pods", response=PodsOfCluster)
def read_pods(request: ApiRequest, name: str) -> PodsOfCluster:
    """Return the instances that the agents have read from Kubernetes pods, ready or not."""
    return services.pods_of(clusters.get(request.auth, name))
