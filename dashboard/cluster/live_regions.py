"""Parts of a page that a timer keeps up to date. Each is drawn anew only if it has changed.

A button that was replaced every few seconds could lose a click, and text could not be selected.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

import orjson
from dash import Output, State, html, no_update
from dash.exceptions import PreventUpdate

from controlplane.errors import NotFound

_DIGEST = "data-digest"


class LiveRegions:
    """A callback has `outputs` as its output and `shown` as a state, and returns `updates(...)`."""

    def __init__(self, *ids: str) -> None:
        self.outputs = {each: [Output(each, "children"), Output(each, _DIGEST)] for each in ids}
        self.shown = {each: State(each, _DIGEST) for each in ids}

    def updates(self, contents: Mapping[str, Any], shown: Mapping[str, str]) -> dict[str, list[Any]]:
        """Return the outputs' values. A region that `contents` leaves out stays as it is."""
        updates: dict[str, list[Any]] = {each: [no_update, no_update] for each in self.outputs}
        for region_id, content in contents.items():
            digest = digest_of(content)
            if digest != shown[region_id]:
                updates[region_id] = [content, digest]
        return updates


def region(region_id: str, contents: Mapping[str, Any], **props: Any) -> html.Div:
    """Return a region as it is first drawn, with its entry of `contents`."""
    content = contents[region_id]
    return html.Div(content, id=region_id, **props | {_DIGEST: digest_of(content)})


def digest_of(content: Any) -> str:
    return sha256(orjson.dumps(content, default=lambda component: component.to_plotly_json())).hexdigest()


@contextmanager
def unless_deleted() -> Iterator[None]:
    """Leave a timer's callback quietly if its cluster has gone, since the page's header then says so."""
    try:
        yield
    except NotFound:
        raise PreventUpdate from None
