from importlib.util import find_spec

import pytest

from tests.connector.planes import Planes
from tests.stores import HttpStore
from tests.support import lacks


@pytest.fixture
def planes():
    if not find_spec("mooncake"):
        lacks("Mooncake's Transfer Engine")
    return Planes()


@pytest.fixture
def http_store():
    store = HttpStore()
    yield store
    store.close()


@pytest.fixture(params=["folder", "http"])
def store(request, tmp_path, http_store):
    return tmp_path if request.param == "folder" else http_store.url("any")
