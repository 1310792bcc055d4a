"""The control that takes a model's config.json, with any of its quantiser's files."""

from base64 import b64decode
from typing import Any

from dash import ClientsideFunction, Input, Output, State, callback, clientside_callback, dcc, html, set_props

from dashboard import context
from dashboard.drafts import FormValues
from dashboard.starting_point.file_picker import FilePicker, FileState
from dashboard.widgets import stack
from twin.errors import InputError, validated
from twin.io.checkpoints import CONFIG_FILE, read_checkpoint
from twin.io.scratch import scratch_folder
from twin.models.model import Model
from twin.models.quantisation.sources import COMPANION_FILES

CONFIG_LABEL = "Model's config.json"
PICKER = FilePicker(
    name="config",
    upload_id="config-upload",
    label=CONFIG_LABEL,
    prompt="Drop a config.json here, or choose one",
    hint="For a model that is not in the list. If it has an hf_quant_config.json, choose both together.",
    takes_several=True,
)


def model_picker(values: FormValues) -> html.Div:
    return stack(PICKER.control(values), dcc.Store(id="config-picked"))


def uploaded_model(values: FormValues) -> Model | None:
    state: FileState | None = values.get("config")
    if not state:
        return None
    if "error" in state:
        raise InputError(f"{CONFIG_LABEL} was refused; remove it, or choose another")
    return validated(Model, state.get("content"), CONFIG_LABEL)


def model_state(name: str, model: Model) -> FileState:
    text = f"{name}: {model.parameters / 1e9:,.1f} billion parameters, in {model.precision}"
    return {"text": text, "content": model.model_dump(mode="json")}


# The browser checks the files' size first, and leaves out the content of any that is too large to send.
clientside_callback(
    ClientsideFunction("uploads", "pickedFiles"),
    Output("config-picked", "data"),
    Input("config-upload", "contents"),
    State("config-upload", "filename"),
    prevent_initial_call=True,
)


@callback(Input("config-picked", "data"), prevent_initial_call=True)
def read_picked(files: list[dict[str, Any]]) -> None:
    context.actor.get().require("operator")
    state: FileState
    try:
        state = read_files(files)
    except InputError as error:
        state = {"error": str(error)}
    set_props("config", {"data": state})
    set_props("config-upload", {"contents": None})  # Otherwise the same file could not be chosen again.


def read_files(files: list[dict[str, Any]]) -> FileState:
    """Read the files as the command line does, from a folder in which they have names that we choose."""
    configs = [file["name"] for file in files if file["name"] not in COMPANION_FILES]
    if len(configs) != 1:
        raise InputError(f"choose one {CONFIG_FILE}, with or without {', '.join(COMPANION_FILES)}")
    [name] = configs
    with scratch_folder() as folder:
        for file in files:
            if "base64" not in file:
                raise InputError(f"{file['name']} is over 5 MB; give it to `twinpath whatif run` instead")
            stored_name = file["name"] if file["name"] in COMPANION_FILES else CONFIG_FILE
            (folder / stored_name).write_bytes(b64decode(file["base64"]))
        config = folder / CONFIG_FILE
        try:
            return model_state(name, read_checkpoint(config))
        except InputError as error:
            raise InputError(str(error).replace(str(config), name).replace(f"{folder}/", "")) from None
