from ninja import Query, Router

from controlplane.predictions import drift, services
from controlplane.rest import ApiRequest, Json
from controlplane.telemetry.api import Moment, Span
from twin.schema import brief

router = Router(tags=["predictions"])


@router.get("clusters/{name}/scenario", response=Json)
def read_scenario(request: ApiRequest, name: str) -> Json:
    """The cluster as it is now, as a scenario, with what was assumed."""
    return dict(brief(services.present(request.auth, name)))


@router.get("clusters/{name}/observations", response=Json)
def read_observations(request: ApiRequest, name: str, since: Query[Moment | None] = None) -> Json:
    """Up to three steady stretches at different loads, as scenarios with what was measured."""
    return {"items": [brief(each) for each in services.for_calibration(request.auth, name, since)]}


@router.get("clusters/{name}/drift", response=Json)
def read_drift(request: ApiRequest, name: str, span: Query[Span]) -> Json:
    """The twin's predictions beside the measurements, one a minute; by default over the last hour."""
    return {"items": drift.history(request.auth, name, span.since, span.until)}
