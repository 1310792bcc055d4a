"""The control that takes a trace. assets/uploads.js streams the file to the server, past Dash."""

from dash import html

from controlplane.whatif.schemas import UploadedTrace
from dashboard.drafts import FormValues
from dashboard.starting_point.file_picker import FileState, file_picker, register_file_picker
from twin.errors import InputError, validated

TRACE_LABEL = "Trace"
PROMPT = "Drop a trace here, or choose one"
HINT = (
    "Optional. It replaces the workload. A table of turns, or a Mooncake, Azure, Claude Code or other "
    "known format, plain or gzipped."
)


def trace_picker(values: FormValues) -> html.Div:
    return file_picker("trace", "upload", TRACE_LABEL, HINT, values.get("trace"))


def uploaded_trace(values: FormValues) -> UploadedTrace | None:
    state: FileState | None = values.get("trace")
    if not state:
        return None
    if "uploading" in state:
        raise InputError(f"{TRACE_LABEL}: {state['uploading']} is still being uploaded; wait until it is read")
    if "error" in state:
        raise InputError(f"{TRACE_LABEL}: the file was refused; remove it, or choose another")
    return validated(UploadedTrace, state.get("content"), TRACE_LABEL)


def trace_state(trace: UploadedTrace) -> FileState:
    return {"text": f"{trace.name}: {trace.requests:,} requests", "content": trace.model_dump()}


register_file_picker("trace", PROMPT)
