"""The field for headroom, which the Advice and Planner pages share."""

from dash import html

from dashboard.drafts import FormValues, text_of
from dashboard.forms import field, number_text, parse_number, text_input
from twin.specs.sizing import DEFAULT_HEADROOM

HEADROOM_LABEL = "Headroom (%)"
MAX_HEADROOM_PERCENT = 90


def headroom_field(element_id: str, values: FormValues) -> html.Div:
    control = text_input(element_id, values.get(element_id, headroom_text(DEFAULT_HEADROOM)))
    return field(HEADROOM_LABEL, control, "This share of the capacity is left unused.")


def read_headroom(element_id: str, values: FormValues) -> float:
    return parse_number(HEADROOM_LABEL, text_of(values, element_id), 0, MAX_HEADROOM_PERCENT) / 100


def headroom_text(headroom: float) -> str:
    return number_text(headroom * 100)
