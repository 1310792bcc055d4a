import gc
import signal

import pytest
from hypothesis import settings
from xdist.scheduler import LoadFileScheduling

from controlplane.interpreter import ALLOCATIONS_BETWEEN_COLLECTIONS
from tests.exporters import Exporter
from tests.public_data import PublicData
from tests.support import ROOT

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)  # As in a server. Collections took a tenth of the CPU.
WITH_REAL_ENGINES = ("tests/engines/", "tests/kubernetes/test_real_pods.py")


class EnginesInOneWorker(LoadFileScheduling):
    """Real engines take gigabytes each, and use the CPU that other tests leave idle while they wait."""

    def _split_scope(self, nodeid):
        return "engines" if nodeid.startswith(WITH_REAL_ENGINES) else super()._split_scope(nodeid)


def pytest_configure():
    """Under `nohup`, the processes that tests start would ignore SIGHUP too. A handler is not inherited."""
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_xdist_make_scheduler(config, log):
    return EnginesInOneWorker(config, log)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The engines' worker has the most to do, so it starts first."""
    items.sort(key=lambda item: not item.nodeid.startswith(WITH_REAL_ENGINES))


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
