from ninja import Query, Router

from controlplane.access.api_request import ApiRequest
from controlplane.clusters import services as clusters
from controlplane.predictions import drift, services
from controlplane.predictions.schemas import DriftHistory, ObservationList, ObservationReply
from controlplane.telemetry.schemas import Moment, TimeRange

router = Router(tags=["predictions"])


@router.get("clusters/{name}/scenario", response=ObservationReply)
def read_scenario(request: ApiRequest, name: str) -> ObservationReply:
    """Return the cluster as it is now, as a scenario, with the assumptions that were made."""
    return ObservationReply.of(services.observe_now(request.auth, name))


@router.get("clusters/{name}/observations", response=ObservationList)
def read_observations(request: ApiRequest, name: str, since: Query[Moment | None] = None) -> ObservationList:
    """Return up to three steady stretches at different loads, as scenarios with what was measured."""
    observations = services.for_calibration(request.auth, name, since)
    return ObservationList(items=[ObservationReply.of(each) for each in observations])


@router.get("clusters/{name}/drift", response=DriftHistory)
def read_drift(request: ApiRequest, name: str, span: Query[TimeRange]) -> DriftHistory:
    """Return the twin's predictions beside the measurements, one a minute, by default for the last hour."""
    items = drift.history(request.auth, name, span.since, span.until)
    cluster = clusters.get(request.auth, name)
    note = drift.why_paused(cluster)
    if not items and not note:
        note = drift.what_a_prediction_needs(cluster)
    return DriftHistory(items=items, note=note)
