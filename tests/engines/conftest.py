import pytest

from benchmarks.real.engine import TOOL_OPTIONS
from benchmarks.stack import Stack

pytest.register_assert_rewrite("tests.engines.rig")

from tests.engines.rig import NO_PREFIX_CACHE, STORE_RESPONSES, start_engines  # noqa: E402


@pytest.fixture(scope="module")
def stack():
    with Stack() as stack:
        yield stack


@pytest.fixture(scope="session")
def plain():
    """This engine has no connector and no prefix cache. Modules share it, so no test may change it."""
    with Stack() as stack:
        options = [NO_PREFIX_CACHE, *TOOL_OPTIONS]
        [engine] = start_engines(stack, ("plain", "gqa", options, "127.0.0.1", STORE_RESPONSES))
        yield engine
