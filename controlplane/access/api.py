from django.contrib.auth.models import User
from django.db.models import QuerySet
from ninja import Router, Status
from ninja.pagination import paginate

from controlplane.access import audit, users
from controlplane.access.api_request import ApiRequest
from controlplane.access.models import AuditEntry
from controlplane.access.schemas import AuditEntryDetail, UserDetail, UserSettings
from controlplane.rest import Pagination

router = Router(tags=["access"])


@router.get("audit", response=list[AuditEntryDetail])
@paginate(Pagination, describe=audit.describe)
def audit_log(request: ApiRequest) -> QuerySet[AuditEntry]:
    """List who changed what, newest first."""
    return audit.entries(request.auth)


@router.get("users", response=list[UserDetail])
@paginate(Pagination, describe=users.describe)
def list_users(request: ApiRequest) -> QuerySet[User]:
    return users.every(request.auth)


@router.put("users/{name}", response=UserDetail)
def save_user(request: ApiRequest, name: str, account: UserSettings) -> UserDetail:
    """Create a user, or change their role or password."""
    user = users.save(request.auth, name, account.role, account.password)
    return users.describe(user)


@router.delete("users/{name}", response={204: None})
def delete_user(request: ApiRequest, name: str) -> Status[None]:
    users.delete(request.auth, name)
    return Status(204, None)
