import pytest

from benchmarks.stack import Stack

pytest.register_assert_rewrite("tests.engines.rig")


@pytest.fixture(scope="module")
def stack():
    with Stack() as stack:
        yield stack
