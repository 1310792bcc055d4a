"""The routes here cover a policy's history. The policy's own GET and PUT are in `policy_changes`."""

from django.db.models import QuerySet
from django.http import HttpResponse
from ninja import Query, Router
from ninja.pagination import paginate

from controlplane.access.api_request import ApiRequest
from controlplane.errors import Stale
from controlplane.policies import services
from controlplane.policies.models import Revision
from controlplane.policies.schemas import PolicyDiff, PolicyJson, RevisionDetail, RevisionPair, Rollback
from controlplane.replies import Json
from controlplane.rest import Pagination, if_match, refusals, set_etag
from twin.fabric.settings import Qos

router = Router(tags=["policies"])


@router.get("clusters/{name}/policy/revisions", response=list[RevisionDetail])
@paginate(Pagination, describe=services.describe)
def list_revisions(request: ApiRequest, name: str) -> QuerySet[Revision]:
    """List the policy's revisions, newest first."""
    return services.revisions(request.auth, name)


@router.get("clusters/{name}/policy/diff", response=PolicyDiff)
def compare_revisions(request: ApiRequest, name: str, pair: Query[RevisionPair]) -> PolicyDiff:
    """List every switch that differs, with presets expanded. By default this shows the last change."""
    return services.diff(request.auth, name, pair.before, pair.after)


@router.post("clusters/{name}/policy/rollback", response={200: PolicyJson, **refusals(Stale)})
def roll_back(request: ApiRequest, response: HttpResponse, name: str, to: Rollback) -> Json:
    """Add a revision that equals an earlier one, unless that policy is already in force."""
    seen = services.number_of_etag(request.auth, name, if_match(request))
    revision = services.roll_back(request.auth, name, to.revision, seen)
    return policy_reply(response, revision)


@router.get("clusters/{name}/qos", response=Qos)
def read_qos(request: ApiRequest, name: str, netdev: str = "eth0") -> Qos:
    """Return the policy's fabric settings: lane shares, OpenSM options, RoCE commands and environments."""
    return services.qos(request.auth, name, netdev)


def policy_reply(response: HttpResponse, revision: Revision) -> Json:
    """Return the revision's policy, and set the response's ETag to that revision's."""
    set_etag(response, revision.cluster.policy_etag(revision.number))
    return dict(revision.policy)
