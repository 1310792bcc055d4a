"""These tests read and change clusters and policies through the API."""

import pytest
from django.core.management import call_command

from controlplane.access.models import AuditEntry
from controlplane.policies.models import Revision


def test_a_cluster_is_laid_out_from_its_pools_and_reads_back_as_it_can_be_written(operator):
    created = operator("POST", "clusters", {"name": "big", "preset": "paper-660b"}).json()
    assert [len(created[parts]) for parts in ("nodes", "instances")] == [6, 2]
    assert [nic["role"] for nic in created["nodes"][0]["nics"]] == ["storage"] + ["compute"] * 8
    assert operator("PUT", "clusters/big", created).json() == operator.get("clusters/big") == created
    assert operator("POST", "clusters", created).status_code == 409
    assert operator("DELETE", "clusters/big").status_code == 204
    assert operator.get("clusters") == {"count": 0, "items": []}


def test_a_change_to_a_part_makes_an_earlier_etag_stale(operator, cluster):
    seen = operator("GET", "clusters/c")
    changed = operator("PATCH", "clusters/c/instances/p0", {"url": "http://p0:8000"}).json()
    assert changed["url"] == "http://p0:8000"
    assert operator("PUT", "clusters/c", seen.json(), If_Match=seen["ETag"]).status_code == 412


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"name": "a b"}, "name"),
        ({"name": "x", "clutser": {}}, "did you mean cluster"),
        ({"name": "x", "model": "ds-27b"}, "put it under cluster:"),
        ({"name": "x", "workload": {"trace": "turns.csv"}}, "only the command line"),
        ({"name": "x", "preset": "paper-27b", "cluster": {"model": "./config.json"}}, "config.json"),
        ({"name": "x", "preset": "paper-27b", "cluster": {"model": "deepseek-v3.2"}}, "GB"),
        ('{"name": "x", "slo": {"ttft_s": NaN}}', "Cannot parse"),
        ("[" * 500 + "]" * 500, "nested too deeply"),
        ({"name": "x\0"}, "NUL"),
    ],
)
def test_bad_input_is_refused_with_its_cause(operator, body, words):
    response = operator("POST", "clusters", body)
    assert response.status_code in (400, 422)
    assert words in response.json()["detail"]


@pytest.mark.parametrize(
    ("method", "route", "status"),
    [
        ("GET", "nothing", 404),
        ("GET", "clusters/absent", 404),
        ("POST", "audit", 405),
        ("GET", "audit?limit=0", 422),
        ("GET", "audit?limit=1001", 422),
        ("GET", "audit?offset=-1", 422),
        ("GET", f"audit?offset={2**31}", 422),
    ],
)
def test_errors_have_one_shape(operator, method, route, status):
    response = operator(method, route)
    assert (response.status_code, list(response.json())) == (status, ["detail"])


def test_of_two_writers_who_saw_one_revision_the_second_is_stale(operator, cluster):
    seen = operator("GET", "clusters/c/policy")["ETag"]
    answers = [
        operator("PUT", "clusters/c/policy", {"preset": name}, If_Match=seen) for name in ("basic", "stock")
    ]
    assert [each.status_code for each in answers] == [200, 412]
    assert operator.get("clusters/c/policy") == {"preset": "basic"}


def test_history_diff_rollback_and_audit(operator, cluster):
    operator("PUT", "clusters/c/policy", {"preset": "prefill-only", "beta_s": 2})
    changes = operator.get("clusters/c/policy/diff")["changes"]
    assert {change["key"]: (change["before"], change["after"]) for change in changes} == {
        "preset": ("dualpath", "prefill-only"),
        "second_path": (True, False),
        "beta_s": (5, 2),
    }
    assert operator("POST", "clusters/c/policy/rollback", {"revision": 1})["ETag"] == '"3"'
    assert operator.get("clusters/c/policy/diff?before=1")["changes"] == []
    page = operator.get("clusters/c/policy/revisions?limit=1&offset=1")
    assert (page["count"], [item["revision"] for item in page["items"]]) == (3, [2])
    entry = operator.get("audit")["items"][0]
    assert entry["actor"] == "token operator-0"
    assert entry["action"] == "policy.rollback"
    assert entry["before"]["beta_s"] == 2
    assert entry["after"] == {"preset": "dualpath"}


def test_a_list_has_100_items_unless_the_client_asks_for_more(operator):
    AuditEntry.objects.bulk_create(AuditEntry(actor="someone") for _ in range(150))
    page = operator.get("audit")
    assert list(page) == ["count", "items"]
    assert page["count"] == 151
    assert len(page["items"]) == 100
    assert len(operator.get("audit?limit=1000")["items"]) == 151


def test_a_fault_number_too_large_for_the_database_is_not_found(operator, cluster):
    assert operator("DELETE", f"clusters/c/faults/{10**30}").status_code == 404


def test_a_revision_never_changes_and_the_oracle_never_runs_live(operator, cluster):
    with pytest.raises(TypeError):
        Revision.objects.get().save()
    assert "simulations only" in operator("PUT", "clusters/c/policy", {"preset": "oracle"}).json()["detail"]


def test_the_tick_turns_a_policy_into_a_plan_once(operator, clock):
    for _ in range(3):
        clock.tick()
    operator("PUT", "clusters/c/policy", {"preset": "prefill-only"})
    clock.tick()
    plan = operator.get("clusters/c/plan")
    assert (plan["number"], plan["policy_revision"], plan["switches"]["second_path"]) == (2, 2, False)


def test_a_drain_says_whether_anything_obeys_and_goes_into_the_plan(operator, clock, agent):
    assert operator("POST", "clusters/c/nodes/decode-1/drain").json()["obeyed"] is False
    agent("placer", follows_plans=True).report(clock.now)
    clock.tick()
    assert operator("POST", "clusters/c/nodes/prefill-0/drain").json()["followers"] == ["placer"]
    assert operator("POST", "clusters/c/nodes/prefill-1/drain").status_code == 409
    assert operator("POST", "clusters/c/nodes/absent/drain").status_code == 404
    operator("DELETE", "clusters/c/nodes/decode-1/drain")
    clock.tick()
    assert operator.get("clusters/c/plan")["avoid"] == ["prefill-0"]
    assert operator.get("clusters/c/status")["drained"] == ["prefill-0"]


def test_an_export_applies_as_no_change(operator, cluster):
    operator("PATCH", "clusters/c/instances/p0", {"url": "http://p0:8000"})
    for name in "paper-660b", "paper-qwen32b", "gb200-qwen3-235b":
        operator("POST", "clusters", {"name": name, "preset": name, "simulated": True})
    operator("POST", "clusters", {"name": "watched"})
    entries = operator.get("audit")["count"]
    applied = operator("POST", "apply", operator.get("export")).json()["clusters"]
    assert {each["outcome"] for each in applied} == {"unchanged"}
    assert operator.get("audit")["count"] == entries


@pytest.mark.parametrize(
    ("method", "route", "takes"),
    [
        ("PUT", "clusters/c/policy?dryrun=true", "dry_run and guard_s"),
        ("DELETE", "clusters/c?dry_run=1", "none"),
    ],
)
def test_a_write_refuses_a_parameter_that_it_does_not_take(operator, cluster, method, route, takes):
    before = operator.get("clusters/c/policy")
    reply = operator(method, route, {"preset": "basic"})
    assert reply.status_code == 422
    assert reply.json()["detail"].endswith(f"is not a parameter of this request, which takes {takes}")
    assert operator.get("clusters/c/policy?no_cache=1") == before


def test_a_dry_run_or_one_bad_cluster_changes_nothing(operator, cluster):
    before = operator.get("export")
    manifest = operator.get("export?cluster=c")
    manifest["clusters"][0]["cluster"]["decode"]["nodes"] = 3
    assert operator("POST", "apply?dry_run=true", manifest).json()["clusters"][0]["changes"] == [
        {"key": "cluster.decode.nodes", "before": 2, "after": 3}
    ]
    with_a_bad_cluster = {"clusters": [*manifest["clusters"], {"name": "z", "policy": "oracle"}]}
    assert operator("POST", "apply", with_a_bad_cluster).status_code == 422
    assert operator.get("export") == before
    operator("POST", "apply", manifest)
    assert len(operator.get("clusters/c")["nodes"]) == 5


def test_the_migrations_match_the_models(db):
    call_command("makemigrations", check=True, dry_run=True)


def test_djangos_own_checks_pass(db):
    """Twinpath's processes skip these checks, to start sooner."""
    call_command("check", databases=["default"])


def test_an_etag_of_a_deleted_cluster_does_not_fit_one_that_is_made_again(operator):
    seen = []
    for _ in range(3):
        operator("POST", "clusters", {"name": "again"})
        for old in seen:
            refused = operator("PUT", "clusters/again", {"name": "again", "slo": {"ttft_s": 9}}, If_Match=old)
            assert refused.status_code == 412
            assert "deleted and made again" in refused.json()["detail"]
        etag = operator("GET", "clusters/again")["ETag"]
        changed = operator("PUT", "clusters/again", {"name": "again", "slo": {"ttft_s": 2}}, If_Match=etag)
        assert changed.status_code == 200
        seen += [etag, changed["ETag"]]
        operator("DELETE", "clusters/again")
    assert seen[0] == '"1"'


def test_a_definition_that_changes_nothing_adds_no_revision_and_no_audit_entry(operator, cluster):
    seen = operator("GET", "clusters/c")
    entries = operator.get("audit")["count"]
    without_nodes = seen.json() | {"nodes": [], "instances": []}
    for same in seen.json(), without_nodes:
        assert operator("PUT", "clusters/c", same)["ETag"] == seen["ETag"]
    operator("PATCH", "clusters/c/instances/p0", {"role": "prefill"})
    assert operator.get("audit")["count"] == entries


def test_a_found_nodes_drain_outlasts_a_change_of_the_description(operator, clock, agent):
    agent("found").report(clock.now)
    clock.tick()
    operator("POST", "clusters/c/nodes/found/drain")
    operator("PUT", "clusters/c", operator.get("clusters/c") | {"slo": {"ttft_s": 9}})
    assert operator.get("clusters/c")["slo"]["ttft_s"] == 9
    assert operator.get("clusters/c/status")["drained"] == ["found"]


@pytest.mark.parametrize("part", ["nodes/prefill-0", "instances/p0"])
def test_a_pool_cannot_shrink_to_what_is_drained(operator, cluster, part):
    operator("POST", f"clusters/c/{part}/drain")
    manifest = operator.get("export")
    manifest["clusters"][0]["cluster"]["prefill"]["nodes"] = 1
    refused = operator("POST", "apply", manifest)
    assert refused.status_code == 409
    assert f"because {part.partition('/')[2]} is drained" in refused.json()["detail"]
    assert operator.get("clusters/c")["cluster"]["prefill"]["nodes"] == 2


def test_the_audit_log_says_that_a_removal_ended_a_drain(operator, cluster):
    operator("POST", "clusters/c/nodes/prefill-1/drain")
    manifest = operator.get("export")
    manifest["clusters"][0]["cluster"]["prefill"]["nodes"] = 1
    operator("POST", "apply", manifest)
    assert "the drain of prefill-1 has ended" in operator.get("audit")["items"][0]["reason"]
