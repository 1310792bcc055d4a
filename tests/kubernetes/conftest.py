import pytest

from benchmarks.stack import Stack
from tests.kubernetes.api_server import ApiServer


@pytest.fixture(scope="module")
def kubernetes():
    """Yield an API server that a module's tests share. Each takes a namespace of its own."""
    with Stack() as stack:
        yield ApiServer(stack)
