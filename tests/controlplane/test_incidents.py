"""Each fault is caused in a twin, and must be named while it lasts, and afterwards from what was stored."""

import pytest

from benchmarks.diagnosis import CAUSE_BY_KIND, CLAIMS_NOTHING, CLUSTERS
from controlplane.access.actors import COMMAND_LINE
from controlplane.alerts import services as alerts
from controlplane.alerts.models import Alert
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.faults.foresight import why_it_may_not_show
from controlplane.incidents import services as incidents
from controlplane.incidents.models import Incident
from controlplane.telemetry.ingest import Incoming, store
from controlplane.telemetry.state import current_status
from twin.simulator.live import WARM_UP_S, LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.definition import ClusterDefinition
from twin.specs.fault import Fault
from twin.specs.plan import Plan

FAULT_S = 20
RECOVERY_S = 30


@pytest.fixture
def cluster(db, request):
    document = {"name": "c", "simulated": True} | CLUSTERS[getattr(request, "param", "demo")]
    return clusters.create(COMMAND_LINE, ClusterDefinition.model_validate(document))


class Live:
    """The cluster's twin reports each second, and follows its plans."""

    def __init__(self, cluster, clock):
        self.cluster = cluster
        self.clock = clock
        self.source = cluster.sources.create(name="twin", kind="twin")
        clock.tick()
        self.start()

    def start(self):
        self.cluster.refresh_from_db()
        self.definition = rows.definition(self.cluster)
        topology = self.definition.topology()
        self.twin = LiveTwin(self.definition.cluster, topology, self.plan(), self.definition.workload)
        self.sampler = Sampler(self.twin, "boot")
        self.sampler.advance(WARM_UP_S, 1, 0)

    def plan(self):
        return Plan.model_validate(self.cluster.plans.first().plan)

    def run(self, seconds):
        """Return the live diagnosis of each second."""
        diagnoses = []
        for _ in range(seconds):
            self.clock.now += 1
            sample = self.sampler.advance(1, int(self.clock.now), self.clock.now)
            store([Incoming.of(self.source.pk, sample, 0)])
            self.clock.tick(0)
            self.twin.follow(self.plan())
            diagnoses.append(current_status(self.cluster, self.clock.now).diagnosis)
        return diagnoses


@pytest.fixture
def live(cluster, clock):
    return Live(cluster, clock)


def faults_of(definition):
    """The flush is last, since a cluster takes minutes to recover from it."""
    first, *_, last = (node.name for node in definition.topology().nodes)
    faults = [Fault(kind="node", node=last)]
    if definition.cluster.store:
        faults += [
            Fault(kind="nic", node=first, speed=0.25),
            Fault(kind="nic", node=last, speed=0),
            Fault(kind="store", speed=0.25),
        ]
    return [*faults, Fault(kind="burst", agents=300), Fault(kind="flush")]


def names(diagnosis, fault):
    return diagnosis["cause"] == CAUSE_BY_KIND[fault.kind] and (fault.node or "") in diagnosis["summary"]


@pytest.mark.parametrize("cluster", CLUSTERS, indirect=True)
def test_every_fault_is_named_while_it_lasts_and_afterwards(live, clock, operator):
    def past(since, until):
        return operator.get(f"clusters/c/status?since={since}&until={until}")

    calm_since = clock.now
    assert {each.cause for each in live.run(20)} == {"none"}
    started_at = {}
    for fault in faults_of(live.definition):
        started_at[fault] = clock.now
        live.twin.faults.begin(0, fault)
        during = [each.model_dump() for each in live.run(FAULT_S)]
        live.twin.faults.end(0)
        after = [] if fault.kind == "flush" else [each.model_dump() for each in live.run(RECOVERY_S)]
        assert sum(names(each, fault) for each in during) >= FAULT_S / 2, (fault, during)
        wrong = [
            each for each in during + after if each["cause"] not in CLAIMS_NOTHING and not names(each, fault)
        ]
        assert not wrong, fault

    assert past(calm_since + 1, calm_since + 19)["diagnosis"]["cause"] == "none"
    for fault, at in started_at.items():
        for since, until in [(at, at + FAULT_S), (at + 1, at + 6), (at - 5, at + FAULT_S + 15)]:
            assert names(past(since, until)["diagnosis"], fault), (fault, since - at, until - at)
    listed = [each["diagnosis"] for each in operator.get("clusters/c/incidents")["items"]]
    causes = [each["cause"] for each in reversed(listed) if each["cause"] != "recovering"]
    assert causes == [CAUSE_BY_KIND[fault.kind] for fault in started_at]
    assert all(each["evidence"] for each in listed)


def test_a_step_in_load_is_a_jump_and_the_limit_that_it_meets_is_named_too(live):
    live.run(20)
    live.twin.resize(live.definition.workload.model_copy(update={"agents": 4200}))
    found = live.run(25)[-1]
    assert (found.cause, found.limit) == ("load_jump", "storage_nics")
    assert found.summary == "The load has jumped. The storage NICs on prefill and decode are saturated."


def test_switching_a_policy_back_and_forth_is_no_jump_in_load(live, operator):
    live.run(20)
    causes = set()
    for preset in "prefill-only", "dualpath", "prefill-only":
        operator("PUT", "clusters/c/policy", {"preset": preset})
        causes |= {each.cause for each in live.run(25)}
    assert "storage_nics" in causes
    assert causes <= {"storage_nics", *CLAIMS_NOTHING}


@pytest.mark.parametrize("cluster", ["gb200"], indirect=True)
def test_a_dead_nic_hides_neither_a_slow_store_nor_a_flush(live, clock, operator, configure):
    configure(ALERT_AFTER_S="4")
    live.twin.faults.begin(0, Fault(kind="nic", node="decode-3", speed=0))
    live.run(15)
    for fault in Fault(kind="store", speed=0.1), Fault(kind="flush"):
        at = clock.now
        live.twin.faults.begin(1, fault)
        live.run(20)
        cause = CAUSE_BY_KIND[fault.kind]
        status = operator.get("clusters/c/status")
        assert [each["cause"] for each in [status["diagnosis"], *status["other_problems"]]] == [
            cause,
            "degraded_link",
        ]
        assert operator.get(f"clusters/c/status?since={at}")["diagnosis"]["cause"] == cause
        assert {cause, "degraded_link"} <= {
            each["subject"] for each in operator.get("alerts?state=firing")["items"]
        }
        live.twin.faults.end(1)
        live.run(20)


def test_a_range_after_a_cure_does_not_advise_that_cure(live, clock, operator, configure):
    configure(ALERT_AFTER_S="4")
    live.twin.resize(live.definition.workload.model_copy(update={"agents": 4000}))
    operator("PUT", "clusters/c/policy", {"preset": "prefill-only"})
    live.run(25)
    operator("PUT", "clusters/c/policy", {"preset": "dualpath"})
    live.run(25)
    before = operator.get(f"clusters/c/status?since={clock.now - 45}&until={clock.now - 25}")["diagnosis"]
    after = operator.get(f"clusters/c/status?since={clock.now - 10}")["diagnosis"]
    assert ("dualpath" in before["next_step"], "dualpath" in after["next_step"]) == (True, False)
    assert (
        alerts.incident_of(Alert.objects.get(subject="storage_nics")).diagnosis["next_step"]
        == after["next_step"]
    )


def test_a_pool_that_has_come_back_is_not_said_to_be_down(live, operator):
    live.run(15)
    for number in range(2):
        live.twin.faults.begin(number, Fault(kind="node", node=f"decode-{number}"))
    assert live.run(20)[-1].limit == "dead_engines"
    live.twin.faults.end(0)
    live.run(2)
    live.twin.faults.end(1)
    assert {each.cause for each in live.run(12)} <= set(CLAIMS_NOTHING)
    one, both = Incident.objects.filter(cause="node_lost")
    assert (one.subjects, one.started_at) == (["decode-1"], both.seen_at)


def test_the_backlog_that_a_cure_works_off_is_no_incident_of_too_few_nics(live, operator):
    operator("PUT", "clusters/c/policy", {"preset": "prefill-only"})
    assert {each.cause for each in live.run(60)[15:]} == {"storage_nics"}
    operator("PUT", "clusters/c/policy", {"preset": "dualpath"})
    assert "recovering" in {each.cause for each in live.run(25)}
    assert "Add storage NICs" not in str(operator.get("clusters/c/incidents"))


def test_a_flush_just_after_a_node_has_returned_is_no_part_of_its_recovery(live):
    live.run(15)
    live.twin.faults.begin(0, Fault(kind="node", node="prefill-0"))
    live.run(50)
    live.twin.faults.end(0)
    live.run(3)
    live.twin.faults.begin(0, Fault(kind="flush"))
    assert live.run(14)[-1].cause == "hit_rate"


def test_waiting_is_not_advised_while_the_second_path_lies_idle(live, operator):
    live.run(15)
    live.twin.faults.begin(0, Fault(kind="store", speed=0.1))
    live.run(15)
    live.twin.faults.end(0)
    operator("PUT", "clusters/c/policy", {"preset": "prefill-only"})
    assert "dualpath" in live.run(15)[-1].next_step


def test_a_simulated_node_that_is_removed_is_not_missed(live, operator):
    live.run(3)
    smaller = operator.get("clusters/c") | {"nodes": [], "instances": []}
    smaller["cluster"]["decode"]["nodes"] = 1
    smaller["workload"]["agents"] = 600
    assert operator("PUT", "clusters/c", smaller).status_code == 200
    live.start()
    assert {each.cause for each in live.run(12)} == {"none"}
    status = operator.get("clusters/c/status")
    assert [node["name"] for node in status["nodes"]] == ["prefill-0", "prefill-1", "decode-0"]
    assert "stale" not in {instance["state"] for instance in status["instances"]}


def test_a_time_with_no_stored_diagnosis_is_not_diagnosed_anew(live, clock, operator):
    live.run(10)
    Incident.objects.all().delete()  # An earlier release stored the history, and no diagnosis.
    past = operator.get(f"clusters/c/status?since={clock.now - 10}")
    assert past["requests_per_s"] > 0
    assert (past["diagnosis"]["cause"], past["incidents"]) == ("unknown", [])
    assert "No diagnosis was stored" in past["diagnosis"]["summary"]


def test_incidents_expire_and_a_backward_range_is_refused(live, clock, operator):
    live.run(2)
    for route in "status", "incidents":
        assert operator("GET", f"clusters/c/{route}?since=9&until=8").status_code == 422
    incidents.expire(clock.now + incidents.RETENTION_S - 1)
    assert Incident.objects.exists()
    incidents.expire(clock.now + incidents.RETENTION_S + 1)
    assert not Incident.objects.exists()


def test_a_fault_in_a_part_with_room_to_spare_comes_with_a_caveat(live, cluster, clock, operator):
    def caveat(**fault):
        return why_it_may_not_show(Fault(**fault), cluster, current_status(cluster, clock.now))

    operator("PUT", "clusters/c/policy", {"preset": "prefill-only"})
    live.run(8)
    assert caveat(kind="store", speed=0.9).startswith("The store still gives 270 GB/s")
    assert caveat(kind="nic", node="decode-0", speed=0.5).startswith("decode-0 reads nothing")
    assert caveat(kind="store", speed=0.1) is None
    assert caveat(kind="nic", node="prefill-0", speed=0.5) is None
