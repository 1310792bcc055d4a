"""A place to drop a file, which then says what the file holds or why it was refused, and can be emptied."""

from dataclasses import dataclass
from typing import Any, TypedDict

from dash import ClientsideFunction, Input, Output, clientside_callback, dcc, html

from dashboard.drafts import FormValues


class FileState(TypedDict, total=False):
    """The form keeps this of a file. It has `text` and `content`, or `error`, or `uploading`."""

    text: str
    content: dict[str, Any]
    error: str
    uploading: str
    """The file of this name is still on its way."""


@dataclass(frozen=True)
class FilePicker:
    """Making a picker registers its callbacks. assets/uploads.js shows its state."""

    name: str
    """The store with this id holds the picker's `FileState`."""
    upload_id: str
    label: str
    prompt: str
    hint: str
    takes_several: bool = False

    def __post_init__(self) -> None:
        clientside_callback(
            ClientsideFunction("uploads", "describe"),
            Output(f"{self.name}-note", "children"),
            Output(f"{self.name}-file", "className"),
            Output(f"{self.name}-file", "hidden"),
            Output(f"{self.name}-progress", "hidden"),
            Input(self.name, "data"),
        )
        clientside_callback(
            ClientsideFunction("uploads", "remove"),
            Input(f"{self.name}-remove", "n_clicks"),
            prevent_initial_call=True,
        )

    def control(self, values: FormValues) -> html.Div:
        state = values.get(self.name)
        if state and "uploading" in state:
            state = {"error": f"the upload of {state['uploading']} was interrupted; choose it again"}
        button = html.Button(self.prompt, className="drop")
        file = [
            html.Span(id=f"{self.name}-note", role="status"),
            html.Button("Remove", id=f"{self.name}-remove"),
        ]
        parts = [
            html.Label(self.label),
            dcc.Upload(button, id=self.upload_id, multiple=self.takes_several),
            html.Div(file, id=f"{self.name}-file", hidden=True),
            html.Progress(id=f"{self.name}-progress", hidden=True),
            html.Small(self.hint),
            dcc.Store(id=self.name, data=state),
        ]
        group: dict[str, Any] = {"role": "group", "aria-label": self.label}
        return html.Div(parts, className="field", **group)
