from django.db.models import QuerySet
from ninja import Query, Router
from ninja.pagination import paginate

from controlplane.access.api_request import ApiRequest
from controlplane.alerts import services
from controlplane.alerts.models import Alert
from controlplane.alerts.schemas import AlertDetail, AlertFilters
from controlplane.rest import Pagination

router = Router(tags=["alerts"])


@router.get("alerts", response=list[AlertDetail])
@paginate(Pagination, describe=services.describe)
def list_alerts(request: ApiRequest, filters: Query[AlertFilters]) -> QuerySet[Alert]:
    """List the alerts that have fired, newest first."""
    alerts = services.every(request.auth)
    if filters.cluster:
        alerts = alerts.filter(cluster__name=filters.cluster)
    if filters.state:
        alerts = alerts.filter(resolved_at__isnull=filters.state == "firing")
    return alerts
