import pytest
from hypothesis import settings

from tests.exporters import Exporter
from tests.public_data import PublicData
from tests.support import ROOT

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    return PublicData(ROOT.parent / "shared")


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def exporter():
    started = []

    def start(text):
        started.append(Exporter(text))
        return started[-1]

    yield start
    for each in started:
        each.close()
