from django.contrib.auth.models import User
from django.db.models import QuerySet
from ninja import Query, Router, Status
from ninja.pagination import paginate

from controlplane.access import audit, users
from controlplane.access.api_request import ApiRequest
from controlplane.access.audit_filters import AuditFilters
from controlplane.access.models import AuditEntry
from controlplane.access.schemas import AuditEntryDetail, UserDetail, UserSettings
from controlplane.errors import Conflict
from controlplane.rest import Pagination, refusals

router = Router(tags=["access"])


@router.get("audit", response=list[AuditEntryDetail])
@paginate(Pagination, describe=audit.describe)
def audit_log(request: ApiRequest, filters: Query[AuditFilters]) -> QuerySet[AuditEntry]:
    """List who changed what, newest first."""
    return audit.entries(request.auth, filters)


@router.get("users", response=list[UserDetail])
@paginate(Pagination, describe=users.describe)
def list_users(request: ApiRequest) -> QuerySet[User]:
    return users.every(request.auth)


@router.put("users/{name}", response={200: UserDetail, **refusals(Conflict)})
def save_user(request: ApiRequest, name: str, account: UserSettings) -> UserDetail:
    """Create a user, or change their role or password. The only admin cannot be given another role."""
    user = users.save(request.auth, name, account.role, account.password)
    return users.describe(user)


@router.delete("users/{name}", response={204: None, **refusals(Conflict)})
def delete_user(request: ApiRequest, name: str) -> Status[None]:
    """Delete a user, unless they are the only admin."""
    users.delete(request.auth, name)
    return Status(204, None)
