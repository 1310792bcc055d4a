from ninja import Query, Router

from controlplane.access import audit
from controlplane.rest import Page, Paging, Request, page

router = Router(tags=["access"])

_AUDIT_KEYS = ("id", "at", "actor", "action", "subject", "before", "after")


@router.get("audit", response=Page)
def audit_log(request: Request, paging: Query[Paging]) -> Page:
    """Who changed what, newest first."""
    return page(
        audit.entries(request.auth), paging, lambda entry: {key: getattr(entry, key) for key in _AUDIT_KEYS}
    )
