from django.http import HttpResponse
from ninja import Field, Query, Router, Schema

from controlplane.clusters import services as clusters
from controlplane.policies import guards, services
from controlplane.policies.models import Revision
from controlplane.predictions import services as predictions
from controlplane.rest import ApiRequest, Json, Number, Page, Paging, if_match, page, set_etag
from twin.specs.policy import Policy

router = Router(tags=["policies"])


class Between(Schema):
    before: Number | None = None
    after: Number | None = None


class How(Schema):
    dry_run: bool = Field(False, description="Change nothing, and answer with the twin's before and after")
    guard_s: float | None = Field(None, description="Roll back if the SLO worsens within this long")


class Rollback(Schema):
    revision: Number


@router.get("clusters/{name}/policy", response=Json)
def read_policy(request: ApiRequest, response: HttpResponse, name: str) -> Json:
    """The preset, and any switches that differ from it. The ETag is the revision."""
    return _tagged(response, services.current(request.auth, name))


@router.put("clusters/{name}/policy", response=Json)
def change_policy(
    request: ApiRequest, response: HttpResponse, name: str, policy: Policy, how: Query[How]
) -> Json:
    """Answers 412 if `If-Match` is not the current ETag."""
    if how.dry_run:
        return predictions.rehearse(request.auth, name, policy)
    if how.guard_s is not None:
        return _tagged(response, guards.change(request.auth, name, policy, if_match(request), how.guard_s))
    return _tagged(response, services.change(request.auth, name, policy, if_match(request)))


@router.get("clusters/{name}/policy/revisions", response=Page)
def list_revisions(request: ApiRequest, name: str, paging: Query[Paging]) -> Page:
    return page(clusters.get(request.auth, name).policies.select_related("guard"), paging, _describe)


@router.get("clusters/{name}/policy/diff", response=Json)
def compare_revisions(request: ApiRequest, name: str, between: Query[Between]) -> Json:
    """Every switch that differs, presets spelled out. By default, what the last change did."""
    return services.diff(request.auth, name, between.before, between.after)


@router.post("clusters/{name}/policy/rollback", response=Json)
def roll_back(request: ApiRequest, response: HttpResponse, name: str, to: Rollback) -> Json:
    """Adds a revision equal to an earlier one."""
    return _tagged(response, services.roll_back(request.auth, name, to.revision, if_match(request)))


@router.get("clusters/{name}/qos", response=Json)
def read_qos(request: ApiRequest, name: str, netdev: str = "eth0") -> Json:
    """The policy's isolation, as each lane's share, OpenSM options, RoCE commands and environments."""
    return services.qos(request.auth, name, netdev).model_dump()


def _tagged(response: HttpResponse, revision: Revision) -> Json:
    set_etag(response, revision.number)
    return dict(revision.policy)


def _describe(revision: Revision) -> Json:
    return {
        "revision": revision.number,
        "policy": revision.policy,
        "author": revision.author,
        "at": revision.created_at,
        "guard": guards.describe(revision),
    }
