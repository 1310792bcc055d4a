from django.http import HttpResponse
from ninja import Field, Query, Router, Schema

from controlplane.access.api_request import ApiRequest
from controlplane.errors import Stale
from controlplane.policies import guards
from controlplane.policies import services as policies
from controlplane.policies.api import policy_reply
from controlplane.policies.schemas import PolicyJson
from controlplane.predictions import services as predictions
from controlplane.predictions.schemas import Rehearsal
from controlplane.replies import Json
from controlplane.rest import if_match, refusals
from twin.specs.policy import Policy

router = Router(tags=["policies"])


class PolicyChangeOptions(Schema):
    dry_run: bool = Field(
        False, description="Change nothing, and answer with the twin's prediction before and after"
    )
    guard_s: float | None = Field(
        None, description="Watch for this many seconds, and roll the change back if it makes the SLO worse"
    )


# Django routes by path alone, so a path's GET and PUT must be on the same router.
@router.get("clusters/{name}/policy", response=PolicyJson)
def read_policy(request: ApiRequest, response: HttpResponse, name: str) -> Json:
    """Return the policy's preset, and any switches that differ from it. The ETag is the revision."""
    return policy_reply(response, policies.current(request.auth, name))


@router.put("clusters/{name}/policy", response={200: PolicyJson | Rehearsal, **refusals(Stale)})
def change_policy(
    request: ApiRequest,
    response: HttpResponse,
    name: str,
    policy: Policy,
    options: Query[PolicyChangeOptions],
) -> Json | Rehearsal:
    """Change the policy, or rehearse the change. The answer is 412 if `If-Match` is not the current ETag."""
    if options.dry_run:
        return predictions.rehearse(request.auth, name, policy)
    seen = policies.number_of_etag(request.auth, name, if_match(request))
    if options.guard_s is None:
        revision = policies.change(request.auth, name, policy, seen)
    else:
        revision = guards.change(request.auth, name, policy, seen, options.guard_s)
    return policy_reply(response, revision)
