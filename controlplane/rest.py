"""What the API's routers share."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from ninja import Field, Schema

from controlplane.access.actors import Actor

M = TypeVar("M", bound=Model)
Json = dict[str, Any]
View = Callable[[HttpRequest], HttpResponse]
Number = Annotated[int, Field(ge=0, lt=2**31)]


class ApiRequest(HttpRequest):
    auth: Actor


class Paging(Schema):
    limit: int = Field(100, ge=1, le=1000)
    offset: Number = 0


class Page(Schema):
    count: int
    items: list[Json]


def page(rows: QuerySet[M], paging: Paging, show: Callable[[M], Json]) -> Page:
    return Page(
        count=rows.count(), items=[show(row) for row in rows[paging.offset : paging.offset + paging.limit]]
    )


def failure(status: int, detail: str) -> HttpResponse:
    return JsonResponse({"detail": detail}, status=status)


def errors_as_json(view: View) -> View:
    """Middleware that gives the API's one shape to errors that arise outside its views."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = view(request)
        if (
            request.path.startswith("/api/")
            and response.status_code >= 400
            and "json" not in response.get("Content-Type", "")
        ):
            response.content = failure(response.status_code, response.reason_phrase.lower()).content
            response["Content-Type"], response["Content-Length"] = "application/json", len(response.content)
        return response

    return middleware


def set_etag(response: HttpResponse, revision: int) -> None:
    response["ETag"] = f'"{revision}"'


def if_match(request: HttpRequest) -> int | None:
    """The revision that the client last saw; one that is not a revision at all matches none.

    Compression weakens an ETag on its way out, so a weak one is taken too.
    """
    header = request.headers.get("If-Match", "*").strip()
    if header == "*":
        return None
    tag = header.removeprefix("W/").strip('"')
    return int(tag) if tag.isdecimal() and len(tag) < 10 else -1
