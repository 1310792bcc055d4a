"""What has been typed into a form, kept so that Back and reload show it again.

assets/drafts.js keeps one draft for each entry of the browser's history, and sends it with the page's
address. A link to the same page makes a new entry, and so opens an empty form.
"""

from collections.abc import Iterable
from typing import Any

from dash import ClientsideFunction, Input, State, clientside_callback

FormValues = dict[str, Any]
"""Each control's id maps to its value. A control that is left out is empty."""


class FormPart:
    """A set of controls that are always on a page together. Making one adds its controls to the draft."""

    def __init__(self, controls: Iterable[str], stores: Iterable[str] = ()) -> None:
        self._property_by_id = dict.fromkeys(controls, "value") | dict.fromkeys(stores, "data")
        save = ClientsideFunction("drafts", "save")
        clientside_callback(save, *self.inputs.values(), prevent_initial_call=True)

    @property
    def inputs(self) -> dict[str, Input]:
        return {element_id: Input(element_id, name) for element_id, name in self._property_by_id.items()}

    @property
    def states(self) -> dict[str, State]:
        return {element_id: State(element_id, name) for element_id, name in self._property_by_id.items()}


def text_of(values: FormValues, element_id: str) -> str:
    """Return what a text box or a dropdown holds, without the spaces around it."""
    return str(values.get(element_id) or "").strip()
