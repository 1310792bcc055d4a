"""The API's routers share this pagination, these error replies and these ETags."""

from collections.abc import AsyncIterator, Callable, Iterator
from http import HTTPStatus
from typing import Annotated, Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse, StreamingHttpResponse
from django.middleware.gzip import GZipMiddleware
from ninja import Field, Schema
from ninja.pagination import LimitOffsetPagination

from controlplane.errors import Refusal
from controlplane.replies import ErrorReply, Reply

View = Callable[[HttpRequest], HttpResponse]
Number = Annotated[int, Field(ge=0, lt=2**31)]
"""A number from a client must fit the database's integer columns."""

ZIP = "application/zip"
DEFAULT_PAGE_ITEMS = 100
MAX_PAGE_ITEMS = 1000
_MAX_REVISION_DIGITS = 9
_NO_SUCH_REVISION = -1


class Pagination(LimitOffsetPagination):
    """`@paginate(Pagination, describe=...)` pages a route that returns a queryset.

    `describe` turns a row into its reply, and is called only for the rows of the page.
    """

    class Input(LimitOffsetPagination.Input):
        limit: int = Field(DEFAULT_PAGE_ITEMS, ge=1, le=MAX_PAGE_ITEMS)
        offset: Number = 0

    class Output(Schema):
        count: int
        items: list[Any]

    def __init__(self, describe: Callable[[Any], Reply]) -> None:
        super().__init__(max_limit=MAX_PAGE_ITEMS)
        self._describe = describe

    def paginate_queryset(
        self,
        queryset: QuerySet[Any],
        pagination: LimitOffsetPagination.Input,
        request: HttpRequest,
        **params: Any,
    ) -> dict[str, Any]:
        page = super().paginate_queryset(queryset, pagination, request, **params)
        return {"count": page["count"], "items": [self._describe(row) for row in page["items"]]}


def refusals(*kinds: type[Refusal]) -> dict[int, Any]:
    """Return the entries of a route's `response=` for refusals that are its own, such as `Conflict`.

    `controlplane.openapi` adds the errors that follow from a route's form, so no route lists those.
    """
    return {kind.status: ErrorReply for kind in kinds}


def failure(status: int, detail: str) -> HttpResponse:
    return JsonResponse(ErrorReply(detail=detail).model_dump(), status=status)


def errors_as_json(view: View) -> View:
    """Return middleware that gives the API's one shape to errors that arise outside its views."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = view(request)
        is_error = response.status_code >= HTTPStatus.BAD_REQUEST
        is_json = "json" in response.get("Content-Type", "")
        if request.path.startswith("/api/") and is_error and not is_json:
            response.content = failure(response.status_code, response.reason_phrase.lower()).content
            response["Content-Type"] = "application/json"
            response["Content-Length"] = len(response.content)
        return response

    return middleware


class GZipUnlessStreamed(GZipMiddleware):
    """A streamed reply is a zip file already, and would be compressed again in the sockets' event loop."""

    def process_response(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        return response if response.streaming else super().process_response(request, response)


def streamed_download(request: HttpRequest, file_name: str, pieces: Iterator[bytes]) -> StreamingHttpResponse:
    """Return a zip file to save. Under ASGI, Django would gather a plain iterator's pieces before sending."""

    def next_piece() -> bytes | None:
        return next(pieces, None)

    async def pieces_from_a_thread() -> AsyncIterator[bytes]:
        while (piece := await sync_to_async(next_piece)()) is not None:
            yield piece

    content = pieces_from_a_thread() if isinstance(request, ASGIRequest) else pieces
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return StreamingHttpResponse(content, content_type=ZIP, headers=headers)


def set_etag(response: HttpResponse, revision: int) -> None:
    response["ETag"] = f'"{revision}"'


def if_match(request: HttpRequest) -> int | None:
    """Return the revision that the client last saw, or None if the client accepts any."""
    header = request.headers.get("If-Match", "*").strip()
    if header == "*":
        return None
    # Compression weakens an ETag on its way out, so a weak one is taken too.
    tag = header.removeprefix("W/").strip('"')
    if tag.isdecimal() and len(tag) <= _MAX_REVISION_DIGITS:
        return int(tag)
    return _NO_SUCH_REVISION
