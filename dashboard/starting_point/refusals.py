"""Words a refusal with the form's labels, in place of the keys of a request."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from dashboard.drafts import FormValues, text_of
from dashboard.forms import non_blank_lines
from dashboard.starting_point.fields import SCENARIO_FIELDS, SETTINGS_LABEL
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
    lines = non_blank_lines(SETTINGS_LABEL, values.get("settings"))
    typed_keys = [line.partition("=")[0].strip() for line in lines]
    typed_labels = {key: f"{SETTINGS_LABEL}, {key}" for key in typed_keys}
    try:
        with labelled({**SHARED_LABELS, **(own_labels or {}), **typed_labels}):
            yield
    except InputError as error:
        raise InputError(_with_labels(str(error), values)) from None


def _with_labels(message: str, values: FormValues) -> str:
    """Reword the rules about several values at once, which have keys such as `decode.tp` in their text."""
    typed = text_of(values, "settings") + text_of(values, "sweep")
    for field in SCENARIO_FIELDS:
        for key in field.keys(ROLES):
            short_key = key.removeprefix("cluster.")
            if "." in short_key and short_key not in typed:
                as_subject = rf"(cluster\.)?{re.escape(short_key)}(?= )"
                message = re.sub(as_subject, field.full_label, message)
    return message
