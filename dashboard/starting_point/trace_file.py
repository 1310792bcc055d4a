"""The control that takes a trace. assets/uploads.js streams the file to the server, past Dash."""

from typing import Any

from dash import Input, Output, callback, html
from dash.exceptions import PreventUpdate

from controlplane.access.actors import Actor
from controlplane.whatif import uploads
from controlplane.whatif.schemas import MAX_TRACE_BYTES, TRACE_TOO_LARGE, UploadedTrace
from dashboard import context
from dashboard.drafts import FormValues
from dashboard.forms import field, optional_dropdown
from dashboard.query import whole_number
from dashboard.starting_point.file_picker import FilePicker, FileState
from dashboard.widgets import format_time, stack
from twin.errors import InputError, validated
from twin.units import MIB

TRACE_LABEL = "Trace"
PICKER = FilePicker(
    name="trace",
    upload_id="upload",
    label=TRACE_LABEL,
    prompt="Drop a trace here, or choose one",
    hint="Optional. It replaces the workload. A table of turns, or a Mooncake, Azure, Claude Code or other "
    f"trace, plain or gzipped, of up to {MAX_TRACE_BYTES // MIB} MiB.",
)
MAX_EARLIER_TRACES = 12


def trace_picker(actor: Actor, values: FormValues) -> html.Div:
    """Return the control, with a list of the latest uploads if there are any."""
    limit: dict[str, Any] = {"data-max-bytes": MAX_TRACE_BYTES, "data-too-large": TRACE_TOO_LARGE}
    picker = PICKER.control(values)
    earlier = {
        str(trace.pk): f"{trace.name}, uploaded at {format_time(trace.created_at)}"
        for trace in uploads.every(actor)[:MAX_EARLIER_TRACES]
    }
    if not earlier:
        return stack(picker, **limit)
    choice = optional_dropdown("earlier-trace", earlier, None)
    return stack(picker, field("Or an earlier upload", choice), **limit)


@callback(
    Output("trace", "data"),
    Output("earlier-trace", "value"),
    Input("earlier-trace", "value"),
    prevent_initial_call=True,
)
def choose_earlier(number: str | None) -> tuple[FileState, None]:
    """Move the chosen trace into the picker, which is then the one place that says what is played."""
    if number is None:
        raise PreventUpdate
    trace = uploads.get(context.actor.get(), whole_number(number))
    return trace_state(uploads.describe(trace)), None


def uploaded_trace(values: FormValues) -> UploadedTrace | None:
    state: FileState | None = values.get("trace")
    if not state:
        return None
    if "uploading" in state:
        raise InputError(
            f"{TRACE_LABEL}: {state['uploading']} is still being uploaded; wait until it is read"
        )
    if "error" in state:
        raise InputError(f"{TRACE_LABEL}: the file was refused; remove it, or choose another")
    return validated(UploadedTrace, state.get("content"), TRACE_LABEL)


def trace_state(trace: UploadedTrace) -> FileState:
    return {"text": f"{trace.name}: {trace.requests:,} requests", "content": trace.model_dump(mode="json")}
