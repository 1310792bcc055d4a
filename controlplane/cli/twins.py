"""`twinpath up` runs a twin agent for each simulated cluster, unless a user runs one for it."""

import logging
import time

from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.db.models import Max

from controlplane.access.actors import Actor
from controlplane.cli import processes
from controlplane.cli.supervisor import ChildProcess, Supervisor
from controlplane.clusters.models import Cluster
from controlplane.demo import demo_ids
from controlplane.outages.causes import outage_of
from controlplane.telemetry.models import Boot
from controlplane.tokens import services as tokens
from twin.io.terminal import warn

log = logging.getLogger(__name__)

ACTOR = Actor("twinpath up", "admin")
BOOT_PREFIX = "up-"
"""The boot id of a twin that is started here has this prefix. A user's agent has only hexadecimal digits."""
MAX_TWINS = 16
"""Each twin is a process, and one under a heavy load can fill a core."""
TAKE_OVER_AFTER_S = 300
"""A user's twin agent keeps its cluster through a silence of this long, such as its own restart."""
RECONNECT_S = 15
"""An agent that has outlived a restart of the control plane connects again within this long."""
MAX_TOKEN_NAME_CHARS = 63


def clusters_to_run(now: float, started_at: float, with_demos: bool) -> list[Cluster]:
    """Return the simulated clusters that no user's agent runs, oldest first."""
    boots = Boot.objects.filter(source__kind="twin").values_list("source__cluster").order_by()
    ours: dict[int, float] = dict(boots.filter(boot_id__startswith=BOOT_PREFIX).annotate(Max("heard_at")))
    theirs: dict[int, float] = dict(boots.exclude(boot_id__startswith=BOOT_PREFIX).annotate(Max("heard_at")))

    def is_run_by_a_user(cluster: Cluster) -> bool:
        heard_at = theirs.get(cluster.pk)
        if heard_at is None:
            return False
        if heard_at >= started_at:
            return now < heard_at + TAKE_OVER_AFTER_S
        was_taken_over = ours.get(cluster.pk, 0) > heard_at + RECONNECT_S
        return not was_taken_over and now < started_at + RECONNECT_S

    simulated = Cluster.objects.filter(simulated=True).only("name", "revision").order_by("pk")
    if not with_demos:
        simulated = simulated.exclude(pk__in=demo_ids())
    return [cluster for cluster in simulated if not is_run_by_a_user(cluster)]


class EmbeddedTwins:
    """This keeps the supervisor's twin agents in step with the simulated clusters in the database."""

    def __init__(self, supervisor: Supervisor, server: str, with_demos: bool) -> None:
        self._supervisor = supervisor
        self._server = server
        self._with_demos = with_demos
        self._started_at = time.time()
        self._twins: dict[int, ChildProcess] = {}
        """The key is a cluster's id, so that a cluster that is made again gets a new twin."""
        self._revisions: dict[int, int] = {}
        self._over_the_limit: set[int] = set()

    def reconcile(self) -> None:
        """Start the twins that are missing, and stop those that are not wanted any more."""
        try:
            wanted = clusters_to_run(time.time(), self._started_at, self._with_demos)
            self._run_only(wanted[:MAX_TWINS])
        except DatabaseError as error:  # The next call tries again.
            if outage_of(error):  # Otherwise a cluster has just gone.
                log.error("the twins cannot be reviewed", exc_info=error)
            connection.close()
            return
        self._report_left_out(wanted[MAX_TWINS:])

    def _run_only(self, clusters: list[Cluster]) -> None:
        for cluster_id in set(self._twins) - {cluster.pk for cluster in clusters}:
            self._supervisor.stop(self._twins.pop(cluster_id))
        for cluster in clusters:
            twin = self._twins.get(cluster.pk)
            is_edited = cluster.revision != self._revisions.get(cluster.pk)
            # An edit may have mended what a twin kept exiting over.
            if twin is None or (twin.keeps_exiting and is_edited):
                self._start(cluster)
        self._revisions = {cluster.pk: cluster.revision for cluster in clusters}

    def _start(self, cluster: Cluster) -> None:
        twin = ChildProcess(
            f"twin of {cluster.name}",
            [*processes.twin_agent(self._server, cluster.name), "--boot-prefix", BOOT_PREFIX],
            environment={"TWINPATH_TOKEN": _new_token(cluster)},
            optional=True,
        )
        self._supervisor.start(twin)
        self._twins[cluster.pk] = twin

    def _report_left_out(self, clusters: list[Cluster]) -> None:
        for cluster in clusters:
            if cluster.pk not in self._over_the_limit:
                warn(
                    f"{MAX_TWINS} twins are running, which is the limit, so {cluster.name} has none; "
                    f"run `twinpath-agent twin --cluster {cluster.name}`, or delete a simulated cluster."
                )
        self._over_the_limit = {cluster.pk for cluster in clusters}


@transaction.atomic
def _new_token(cluster: Cluster) -> str:
    """Return a new secret for the cluster's twin. The last one is revoked, since no secret is kept."""
    name = f"up-{cluster.pk}-{cluster.name}"[:MAX_TOKEN_NAME_CHARS]
    if tokens.every(ACTOR).filter(name=name).exists():
        tokens.revoke(ACTOR, name)
    return tokens.create(ACTOR, name, "agent", cluster)
