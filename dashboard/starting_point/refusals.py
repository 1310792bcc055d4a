"""Words a refusal with the form's labels, in place of the keys of a request."""

from collections.abc import Iterator
from contextlib import contextmanager

from dashboard.drafts import FormValues
from dashboard.forms import non_blank_lines
from dashboard.starting_point.fields import POOL_FIELDS, SCENARIO_FIELDS, SETTINGS_LABEL
from dashboard.starting_point.settings import CLASSES_LABEL
from twin.errors import InputError, Labels, labelled
from twin.specs.roles import ROLES

SHARED_LABELS = {
    "name": "Name",
    "cluster": "The fleet",
    "workload": "The workload",
    "workload.classes": CLASSES_LABEL,
    "set": SETTINGS_LABEL,
} | {key: field.full_label for field in SCENARIO_FIELDS for key in field.keys(ROLES)}


@contextmanager
def in_form_words(values: FormValues, own_labels: Labels | None = None) -> Iterator[None]:
    """Make a refusal in the block name a field by its label, and a dotted key as the user typed it."""
    typed_keys = [line.partition("=")[0].strip() for line in non_blank_lines(values.get("settings"))]
    typed_labels = {key: f"{SETTINGS_LABEL}, {key}" for key in typed_keys}
    try:
        with labelled({**SHARED_LABELS, **(own_labels or {}), **typed_labels}):
            yield
    except InputError as error:
        raise InputError(with_pool_labels(str(error))) from None


def with_pool_labels(message: str) -> str:
    """Reword the rules about a whole layout, which have keys such as `decode.tp` as their subjects."""
    for fields in POOL_FIELDS.values():
        for field in fields:
            message = message.replace(f" {field.key.removeprefix('cluster.')} is", f" {field.full_label} is")
    return message
