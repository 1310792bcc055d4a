from django.db.models import QuerySet
from ninja import Router, Status
from ninja.pagination import paginate

from controlplane.access.api_request import ApiRequest
from controlplane.clusters import services as clusters
from controlplane.errors import Conflict, NotFound
from controlplane.rest import Pagination, refusals
from controlplane.tokens import services
from controlplane.tokens.models import Token
from controlplane.tokens.schemas import NewToken, TokenDetail, TokenSecret

router = Router(tags=["access"])


@router.get("tokens", response=list[TokenDetail])
@paginate(Pagination, describe=services.describe)
def list_tokens(request: ApiRequest) -> QuerySet[Token]:
    return services.every(request.auth)


@router.post("tokens", response={201: TokenSecret, **refusals(NotFound, Conflict)})
def create_token(request: ApiRequest, new: NewToken) -> Status[TokenSecret]:
    """Create a token. Its secret is shown only in this reply."""
    cluster = clusters.get(request.auth, new.cluster) if new.cluster else None
    secret = services.create(request.auth, new.name, new.role, cluster, new.days)
    return Status(201, TokenSecret(token=secret))


@router.delete("tokens/{name}", response={204: None})
def revoke_token(request: ApiRequest, name: str) -> Status[None]:
    """Revoke a token, and close the sockets that were opened with it."""
    services.revoke(request.auth, name)
    return Status(204, None)
