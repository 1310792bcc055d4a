"""YAML that is over a limit is refused at the first value too many, before anything is built."""

import pytest
import yaml

from agents.node.discovery import from_file
from twin.errors import InputError
from twin.io import limits
from twin.io.text import parse_text


def doubling(first, wrap):
    """Return forty lines, each of which holds the one before it twice."""
    lines = [f"a{n}: &a{n} " + wrap % f"*a{n - 1}, *a{n - 1}" for n in range(1, 40)]
    return "\n".join([f"a0: &a0 {first}", *lines])


LONG_TAIL = "\nz: [" + "0," * 50_000 + "]"
OVER_A_LIMIT = {
    "depth": ("a: " + "[" * 50 + "]" * 50, "nested too deeply: over 32 levels"),
    "depth beyond libyaml's": ("a: " + "[" * 5000, "nested too deeply: over 32 levels"),
    "block depth": ("a:\n" + "- " * 50 + "0", "nested too deeply: over 32 levels"),
    "depth by aliases": (f"a: &a {'[' * 20}{']' * 20}\nb: {'[' * 20}*a{']' * 20}", "nested too deeply"),
    "cycle": ("a: &a [*a]", "nested too deeply"),
    "aliases": (doubling("[0]", "[%s]"), "over 200,000 values"),
    "merges": (doubling(str(dict.fromkeys(range(20), 0)), "{<<: [%s]}"), "over 200,000 values"),
    "aliases of a long text": (doubling("x" * 100_000, "[%s]"), "characters, with its aliases written out"),
    "a number in base 60": ("a: " + "1:" * 100_000 + "1", "line 1 has a number of over"),
    "a number in base 16": ("a: 0x" + "f" * 100_000, "line 1 has a number of over"),
    "a tagged number": ("a: !!int '" + "1:" * 100_000 + "1'", "line 1 has a number of over"),
    "NUL": ('a: "\\0"', "NUL character"),
}


@pytest.fixture
def events_read(monkeypatch):
    """Return the list of the parser's events that are read. To build any value fails the test."""
    events = []
    parse = yaml.parse

    def counting(*arguments):
        for event in parse(*arguments):
            events.append(event)
            yield event

    monkeypatch.setattr(yaml, "parse", counting)
    monkeypatch.setattr(yaml, "load", lambda *_: pytest.fail("The document was built."))
    return events


@pytest.mark.parametrize("case", OVER_A_LIMIT)
def test_the_rest_of_the_file_is_not_read(events_read, case):
    text, cause = OVER_A_LIMIT[case]
    with pytest.raises(InputError, match=cause):
        parse_text(text + LONG_TAIL, "the file")
    assert 0 < len(events_read) < 200


def test_too_many_values_are_counted_only_up_to_the_limit(events_read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES", 2000)
    with pytest.raises(InputError, match="holds over 2,000 values"):
        parse_text(LONG_TAIL, "the file")
    assert len(events_read) < 2010


def test_an_agent_s_list_of_engines_has_the_same_limits(events_read, tmp_path):
    (tmp_path / "engines.yaml").write_text("- " * 200_000)
    with pytest.raises(InputError, match="nested too deeply"):
        from_file(tmp_path / "engines.yaml", None)


@pytest.mark.parametrize("as_json", [False, True])
def test_yaml_and_json_meet_the_limits_at_the_same_place(monkeypatch, as_json):
    monkeypatch.setattr(limits, "MAX_VALUES", 40)
    assert parse_text("[" * 32 + "]" * 32, "it", as_json)
    assert parse_text('{"a": [' + "0," * 36 + '0], "b": 0}', "it", as_json)
    for text in "[" * 32 + "0" + "]" * 32, '{"a": [' + "0," * 37 + '0], "b": 0}':
        with pytest.raises(InputError):
            parse_text(text, "it", as_json)


def test_anchors_and_merges_within_the_limits_are_read():
    text = f"a: &pool {{tp: 8, nodes: 2}}\nb: {{<<: *pool, nodes: 4}}\nc: '{'1' * 500}'"
    assert parse_text(text, "it") == {"a": {"tp": 8, "nodes": 2}, "b": {"tp": 8, "nodes": 4}, "c": "1" * 500}


@pytest.mark.parametrize(
    "text", ["!!bool maybe", "!!int ''", "!!timestamp soon", "2024-13-45", "*unknown", "\udcff", "\x1b"]
)
def test_a_value_that_cannot_be_built_is_bad_input(text):
    with pytest.raises(InputError, match="the file does not parse"):
        parse_text(f"a: {text}", "the file")


@pytest.mark.parametrize(
    ("text", "cause"), [("a:\n\tb: 1", "a tab"), ("a: 1\nb:\u00a02", "a no-break space")]
)
def test_a_character_that_looks_like_a_space_is_named(text, cause):
    with pytest.raises(InputError, match=f"line 2.*that line has {cause}"):
        parse_text(text, "the file")
