from typing import Literal

from ninja import Query, Router

from controlplane.alerts import services
from controlplane.rest import ApiRequest, Page, Paging, page
from twin.schema import Name

router = Router(tags=["alerts"])


class Selection(Paging):
    cluster: Name | None = None
    state: Literal["firing", "resolved"] | None = None


@router.get("alerts", response=Page)
def list_alerts(request: ApiRequest, only: Query[Selection]) -> Page:
    """Newest first."""
    alerts = services.every(request.auth)
    if only.cluster:
        alerts = alerts.filter(cluster__name=only.cluster)
    if only.state:
        alerts = alerts.filter(resolved_at__isnull=only.state == "firing")
    return page(alerts, only, services.describe)
