"""A place to drop a file, which then says what the file holds or why it was refused, and can be emptied."""

from typing import Any, TypedDict

from dash import ClientsideFunction, Input, Output, clientside_callback, dcc, html


class FileState(TypedDict, total=False):
    """The form keeps this of a file. It has `text` and `content`, or `error`, or `uploading`."""

    text: str
    content: dict[str, Any]
    error: str
    uploading: str
    """The file of this name is still on its way."""


def file_picker(
    name: str, upload_id: str, label: str, hint: str, state: FileState | None, *, multiple: bool = False
) -> html.Div:
    """Return the control. Its state is in the store `name`, which assets/uploads.js shows."""
    if state and "uploading" in state:
        state = {"error": f"the upload of {state['uploading']} was interrupted; choose it again"}
    remove_label: dict[str, Any] = {"aria-label": f"Remove: {label}"}
    group: dict[str, Any] = {"role": "group", "aria-label": label}
    controls = [
        dcc.Upload(html.Button(id=f"{name}-note"), id=upload_id, multiple=multiple),
        html.Button("Remove", id=f"{name}-remove", hidden=True, **remove_label),
    ]
    parts = [
        html.Label(label, htmlFor=f"{name}-note"),
        html.Div(controls, className="picker"),
        html.Progress(id=f"{name}-progress", hidden=True),
        html.Small(hint),
        dcc.Store(id=name, data=dict(state) if state else None),
        dcc.Store(id=f"{name}-picked"),
    ]
    return html.Div(parts, className="field", **group)


def register_file_picker(name: str, prompt: str) -> None:
    """Register the callbacks of the picker with this name. It shows the prompt while it has no file."""
    clientside_callback(
        f"state => dash_clientside.uploads.describe(state, {prompt!r})",
        Output(f"{name}-note", "children"),
        Output(f"{name}-note", "className"),
        Output(f"{name}-remove", "hidden"),
        Output(f"{name}-progress", "hidden"),
        Input(name, "data"),
    )
    clientside_callback(
        ClientsideFunction("uploads", "remove"),
        Input(f"{name}-remove", "n_clicks"),
        prevent_initial_call=True,
    )
