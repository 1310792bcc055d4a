"""A test of public data must not pass, or quietly skip in CI, because its file has gone."""

import pytest

from tests.public_data import PublicData

Failed = pytest.fail.Exception
Skipped = pytest.skip.Exception

MISSING = {
    "a file": lambda data: data / "traces/gone.csv",
    "a folder": lambda data: data / "models",
    "an empty folder": lambda data: data / "empty",
    "a glob of nothing": lambda data: data.glob("traces/*.json"),
}


@pytest.fixture(autouse=True)
def in_ci(monkeypatch):
    monkeypatch.setenv("CI", "1")
    monkeypatch.delenv("TWINPATH_DATA", raising=False)


@pytest.fixture
def shared(tmp_path, write):
    write("shared/data/traces/here.csv", "")
    (tmp_path / "shared/data/empty").mkdir()
    return tmp_path / "shared"


def outcome_of(action):
    """Return how the action would end a test. A skip is caught too, or it would skip the calling test."""
    with pytest.raises((Failed, Skipped)) as caught:
        action()
    return caught


def test_data_that_is_there_is_found(shared):
    trace = shared / "data/traces/here.csv"
    try:
        data = PublicData(shared)
        found = [data / "traces/here.csv", data / "traces", data.glob("traces/*.csv")]
    except Skipped as skip:
        pytest.fail(f"skipped: {skip}")
    assert found == [trace, trace.parent, [trace]]


@pytest.mark.parametrize("look_up", MISSING.values(), ids=MISSING)
def test_missing_data_fails_in_ci(shared, look_up):
    outcome = outcome_of(lambda: look_up(PublicData(shared)))
    assert outcome.type is Failed
    assert str(shared / "data") in str(outcome.value)


@pytest.mark.parametrize("look_up", MISSING.values(), ids=MISSING)
def test_missing_data_skips_outside_ci(shared, look_up, monkeypatch):
    monkeypatch.delenv("CI")
    assert outcome_of(lambda: look_up(PublicData(shared))).type is Skipped


def test_a_shared_folder_with_no_data_fails_in_ci(tmp_path):
    assert outcome_of(lambda: PublicData(tmp_path)).type is Failed


def test_a_named_folder_that_is_missing_fails_in_ci(tmp_path, monkeypatch):
    monkeypatch.setenv("TWINPATH_DATA", str(tmp_path / "mistyped"))
    assert outcome_of(lambda: PublicData(tmp_path / "shared")).type is Failed


def test_without_the_shared_folder_a_test_skips_even_in_ci_and_says_why(tmp_path):
    outcome = outcome_of(lambda: PublicData(tmp_path / "shared"))
    assert outcome.type is Skipped
    assert f"there is no folder {tmp_path / 'shared'}" in str(outcome.value)
