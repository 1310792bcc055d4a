"""The gateway's state file."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from agents.gateway.errors import Rejection
from agents.gateway.plan_store import PlanStore
from twin.errors import InputError
from twin.specs.definition import ClusterDefinition
from twin.specs.messages import NewPlan, NewTopology

RELEASED = Path(__file__).with_name("released_state.json")
"""The first release wrote this file. Never regenerate it."""


@pytest.fixture
def state_file(tmp_path):
    return Path(shutil.copy(RELEASED, tmp_path))


def test_the_first_release_s_state_file_is_served(state_file):
    saved = json.loads(state_file.read_text())
    plans = PlanStore("c", state_file)
    urls = [instance.url for instance in plans.require_cluster().instances.values()]
    assert urls == [instance["url"] for instance in saved["definition"]["instances"]]
    assert plans.require_cluster().dispatcher.plan.number == 7
    assert plans.plan.switches.model_dump().items() >= saved["plan"]["switches"].items()


def test_nothing_is_served_or_saved_until_both_a_topology_and_a_plan_have_come(state_file, tmp_path):
    source = PlanStore("c", state_file)
    path = tmp_path / "new" / "state.json"
    plans = PlanStore("c", path)
    plans.receive(NewTopology(definition=source.definition))
    with pytest.raises(Rejection):
        plans.require_cluster()
    assert not path.exists()
    plans.receive(NewPlan(plan=source.plan))
    assert PlanStore("c", path).require_cluster().definition == source.definition


def test_a_topology_that_cannot_be_served_leaves_the_last_one_in_force(state_file):
    plans = PlanStore("c", state_file)
    servable = plans.definition
    plans.receive(NewTopology(definition=ClusterDefinition(name="c")))
    plans.receive(NewPlan(plan=plans.plan.model_copy(update={"number": 8})))
    assert "declares no model" in plans.problem
    for store in plans, PlanStore("c", state_file):
        assert store.require_cluster().definition == servable
        assert store.require_cluster().dispatcher.plan.number == 8


def test_another_cluster_s_state_file_is_refused(state_file):
    with pytest.raises(InputError, match="belongs to the cluster c"):
        PlanStore("other", state_file)


@pytest.mark.parametrize("damaged", [b"", b"{", b"\0" * 4096, b"\xff\xfe", b'{"version": 1}'])
def test_a_damaged_state_file_is_set_aside_and_fetched_again(state_file, caplog, damaged):
    source = PlanStore("c", state_file)
    state_file.write_bytes(damaged)
    plans = PlanStore("c", state_file)
    assert "is damaged" in caplog.text
    assert state_file.with_name(f"{state_file.name}.damaged").read_bytes() == damaged
    plans.receive(NewTopology(definition=source.definition))
    plans.receive(NewPlan(plan=source.plan))
    assert PlanStore("c", state_file).require_cluster().definition == source.definition


def test_a_draft_that_a_kill_has_left_is_removed(state_file):
    notes = state_file.with_name(f"{state_file.name}.notes.new")
    for path in notes, state_file.with_name(f"{state_file.name}.4242.new"):
        path.write_text("{")
    PlanStore("c", state_file)
    assert set(state_file.parent.iterdir()) == {state_file, notes}


def test_a_full_disk_is_reported_once_and_the_plan_is_saved_when_there_is_room(
    state_file, tmp_path, monkeypatch, caplog
):
    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    source = PlanStore("c", state_file)
    path = tmp_path / "new" / "state.json"
    with monkeypatch.context() as full_disk:
        full_disk.setattr(Path, "mkdir", no_space)
        plans = PlanStore("c", path)
        plans.receive(NewTopology(definition=source.definition))
        for number in 8, 9:
            plans.receive(NewPlan(plan=source.plan.model_copy(update={"number": number})))
    assert plans.require_cluster().dispatcher.plan.number == 9
    assert "No space left" in plans.save_problem
    assert caplog.messages == [plans.save_problem]
    plans.save()
    assert plans.save_problem is None
    assert PlanStore("c", path).plan.number == 9
