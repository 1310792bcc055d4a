"""What the API's routers share."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from ninja import Field, Schema

from controlplane.access.actors import Actor

M = TypeVar("M", bound=Model)
Json = dict[str, Any]
Number = Annotated[int, Field(ge=0, lt=2**31)]


class Request(HttpRequest):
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
