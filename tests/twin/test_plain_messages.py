"""No refusal shows a regular expression, or Pydantic's own words."""

import importlib
import pkgutil
import re

import pytest

import twin.specs
from twin.errors import InputError, validated
from twin.io.text import parse_text
from twin.schema import Spec
from twin.specs.simulation_request import SimulationRequest

WRONG_VALUES = ["a b\0", "\ud800", -1, 1.5, 1e300, float("nan"), True, None, [], [[]], ["a b"], {}, {1: 2}]
RAW_WORDS = re.compile(
    r"should|[Uu]nable to|Value error|is not valid\b(?! )|Field required|\^|\[A-Z|\\w|<class"
)


def every_spec():
    for module in pkgutil.iter_modules(twin.specs.__path__):
        for value in vars(importlib.import_module(f"twin.specs.{module.name}")).values():
            is_spec = isinstance(value, type) and issubclass(value, Spec)
            if is_spec and value.__module__ == f"twin.specs.{module.name}":
                yield value


def refusal_of(spec, data):
    try:
        validated(spec, data)
    except InputError as error:
        return "; ".join(map(str, error.problems))
    return ""


def test_a_wrong_value_for_any_key_of_any_spec_is_refused_in_plain_words():
    refusals = {
        refusal_of(spec, {key: value})
        for spec in every_spec()
        for key in spec.model_fields
        for value in WRONG_VALUES
    }
    assert len(refusals) > 1000
    assert [refusal for refusal in refusals if RAW_WORDS.search(refusal)] == []


def test_a_value_that_may_have_either_of_two_types_is_refused_in_one_sentence():
    with pytest.raises(InputError) as refusal:
        validated(SimulationRequest, {"scenario": 3})
    assert str(refusal.value) == "scenario: must be text, or a mapping of keys to values (got 3)"


def test_broken_yaml_is_refused_with_its_place_and_none_of_the_parsers_words():
    with pytest.raises(
        InputError, match=r"^Faults does not parse: it is not valid YAML at line 2, column 6; [^<]*$"
    ):
        parse_text("a: 1\nb: {c", "Faults")
