"""These tests search the audit log, and read the effective values of its entries."""

from datetime import UTC, datetime

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from controlplane.access import audit
from controlplane.access.actors import COMMAND_LINE, Actor
from controlplane.access.models import AuditEntry
from controlplane.changes import flattened
from dashboard.audit_summary import summary_lines
from dashboard.pages import audit as audit_page

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.fixture
def found(operator):
    """Return a function that gives the subjects that a query finds among four entries, oldest first."""
    AuditEntry.objects.all().delete()
    vera = Actor("user Vera", "admin")
    audit.record(vera, "policy.change", "a", {"preset": "dualpath"}, {"preset": "prefill-only"})
    audit.record(Actor("guard", "admin"), "policy.rollback", "ab", reason="TTFT rose by 100%")
    audit.record(vera, "user.create", "Élan", after={"role": "viewer"})
    audit.record(Actor("token vera-ci", "admin"), "node.drain", "b", [], ["decode-7"])
    for day, entry in enumerate(AuditEntry.objects.order_by("id"), start=1):
        AuditEntry.objects.filter(pk=entry.pk).update(at=NOON.replace(day=day, microsecond=500_000))
    return lambda query: [entry["subject"] for entry in reversed(operator.get(f"audit?{query}")["items"])]


@pytest.mark.parametrize(
    ("query", "subjects"),
    [
        ("actor=&subject=&action=&since=&until=&q=", ["a", "ab", "Élan", "b"]),
        ("actor=user Vera", ["a", "Élan"]),
        ("actor=vera", ["a", "Élan"]),
        ("actor=vera-ci", ["b"]),
        ("subject=a", ["a"]),
        ("action=policy", ["a", "ab"]),
        ("action=policy.rollback", ["ab"]),
        ("action=policy&actor=guard", ["ab"]),
        (f"since={NOON.timestamp() + 1}", ["ab", "Élan", "b"]),
        (f"until={NOON.timestamp() + 1}", ["a"]),
        ("since=2026-03-02&until=2026-03-03", ["ab", "Élan"]),
        ("until=2026-03-02 12:00:00", ["a", "ab"]),
        ("since=2026-03-04T13:00:00+02:00", ["b"]),
        ("since=2026-03-04T13:00:00Z", []),
        ("q=DECODE-7", ["b"]),
        ("q=second_path", ["a"]),
        ("q=ttft rose", ["ab"]),
        ("q=ttft viewer", []),
        ("q=élan", ["Élan"]),
        ("q=%25", ["ab"]),
    ],
)
def test_filters(found, query, subjects):
    assert found(query) == subjects


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("since=yesterday", "since must be a time"),
        ("until=nan", "until must be a time"),
        ("until=1e300", "until must be a time"),
        ("since=0001-01-01T00:00%2B10:00", "since must be a time"),
        ("since=20&until=10", "later than until"),
        ("q=%00", "plain text"),
    ],
)
def test_a_bad_filter_is_refused_by_name(operator, query, cause):
    reply = operator("GET", f"audit?{query}")
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)


def test_an_entry_has_the_values_of_its_presets(operator, cluster):
    operator("PUT", "clusters/c/policy", {"preset": "prefill-only", "beta_s": 2})
    change, creation = operator.get("audit?subject=c")["items"]
    assert {each["key"]: (each["before"], each["after"]) for each in change["changes"]} == {
        "preset": ("dualpath", "prefill-only"),
        "second_path": (True, False),
        "beta_s": (5, 2),
    }
    assert (change["revision"], creation["revision"]) == (2, 1)
    assert change["effective_before"]["alpha_s"] == change["effective_after"]["alpha_s"] == 3
    assert creation["effective_after"]["policy"] == change["effective_before"]
    assert creation["effective_after"]["cluster"]["prefill"]["hardware"]["gpus"] == 8


def test_a_setting_that_had_its_default_shows_the_default(operator, cluster):
    operator("PUT", "clusters/c", operator.get("clusters/c") | {"scaling": {"down_after_s": 60}})
    [change] = operator.get("audit")["items"][0]["changes"]
    assert change == {"key": "scaling.down_after_s", "before": 300, "after": 60}


def test_an_entry_whose_preset_is_gone_is_shown_as_it_was_stored(operator):
    audit.record(COMMAND_LINE, "policy.change", "c", {"preset": "retired"}, {"preset": "basic"})
    assert operator.get("audit")["items"][0]["effective_before"] == {"preset": "retired"}


def test_the_page_hides_no_change_and_cuts_no_value(db):
    after = {f"key-{number}": [f"value-{number}"] * 30 + ["last"] for number in range(20)}
    audit.record(COMMAND_LINE, "thing.change", "c", {}, after)
    number = str(AuditEntry.objects.get().pk)
    for page in audit_page.layout(COMMAND_LINE, {}), audit_page.entry_layout(COMMAND_LINE, {}, number):
        assert str(page).count('"last"]') == len(after)


def test_a_whole_part_that_comes_or_goes_is_outlined_and_its_own_page_has_all(operator):
    pools = {"model": "qwen3-32b", "colocated": {"nodes": 2, "hardware": "hgx-h200"}, "storage": "none"}
    operator("POST", "clusters", {"name": "c"})
    operator("PUT", "clusters/c", {"name": "c", "cluster": pools})
    operator("DELETE", "clusters/c")
    deletion, declaration, _ = AuditEntry.objects.filter(action__startswith="cluster.")
    for entry, verb in (declaration, " added"), (deletion, ""):
        lines = summary_lines(audit.describe(entry))
        assert {
            "cluster.model.preset: qwen3-32b",
            "cluster.colocated.nodes: 2",
            f"nodes{verb}: colocated-0, colocated-1",
            f"instances{verb}: c0, c1, c2, c3, c4, c5, c6, c7 and 8 more",
        } <= set(lines)
        assert len(lines) < 15
        assert not [line for line in lines if "null" in line or "{" in line]
        page = str(audit_page.entry_layout(COMMAND_LINE, {}, str(entry.pk)))
        assert "instances.c15" in page
        assert "cluster.colocated.hardware.gpus" in page


def test_a_named_item_is_one_value_and_a_mapping_is_many():
    document = {"slo": {"ttft_s": 2}, "nodes": [{"name": "a", "role": "decode"}], "drained": []}
    assert flattened(document) == {"slo.ttft_s": 2, "nodes.a": {"name": "a", "role": "decode"}, "drained": []}


@pytest.mark.django_db(transaction=True)
def test_entries_that_the_release_stored_get_their_revisions_and_can_be_searched(operator, cluster):
    for preset in "basic", "dualpath", "basic":
        operator("PUT", "clusters/c/policy", {"preset": preset})
    operator("PUT", "clusters/c", operator.get("clusters/c") | {"slo": {"ttft_s": 9}})
    MigrationExecutor(connection).migrate([("access", "0003_token_moves_out")])
    executor = MigrationExecutor(connection)
    executor.migrate(executor.loader.graph.leaf_nodes())

    assert [entry["revision"] for entry in operator.get("audit?action=policy")["items"]] == [4, 3, 2]
    assert [entry["revision"] for entry in operator.get("audit?action=cluster")["items"]] == [2, 1]
    assert operator.get("audit?q=second_path")["count"] == 3
