from django.db import models

from controlplane.clusters.schemas import Basis
from twin.control.drains import Drains


class Cluster(models.Model):
    name = models.CharField(max_length=63, unique=True)
    simulated = models.BooleanField(default=False)
    revision = models.PositiveIntegerField(default=0, help_text="Counts changes to the definition")
    revisions_before = models.PositiveIntegerField(
        default=0, db_default=0, help_text="Deleted clusters of this name used the ETags up to this one"
    )
    serving = models.JSONField(null=True, help_text="A ClusterSpec, or null if none is declared")
    intended = models.JSONField(null=True, help_text="The Intent that waits for hosts to fill its pools")
    workload = models.JSONField(null=True, help_text="The Workload that a simulated cluster plays")
    slo = models.JSONField(default=dict)
    scaling = models.JSONField(default=dict, help_text="The Scaling settings that are not defaults")
    commands = models.PositiveIntegerField(default=0, help_text="Counts changes to the injected faults")
    drained = models.JSONField(default=list, help_text="The sorted names of the drained nodes")
    drained_instances = models.JSONField(
        default=list, db_default=[], help_text="The sorted names of the instances that are drained by name"
    )
    pod_record = models.JSONField(null=True, help_text="The PodRecord of the pods' last review")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def drains(self) -> Drains:
        return Drains(tuple(self.drained), tuple(self.drained_instances))

    def policy_etag(self, number: int) -> int:
        """Return a policy revision's ETag, which no deleted cluster of this name has had."""
        return self.revisions_before + number

    def policy_number(self, etag: int | None) -> int | None:
        """Return the policy revision that an ETag stands for. A deleted cluster's stands for none."""
        return None if etag is None else max(0, etag - self.revisions_before)

    def follows_pods(self) -> bool:
        return self.instances.filter(options__has_key="pod").exists()

    def basis(self) -> Basis:
        """Return where the cluster's figures come from."""
        if self.simulated:
            return "simulated"
        if self.instances.filter(options__has_key="emulated").exists():
            return "emulated"
        return "measured"


class DeletedCluster(models.Model):
    """A name's ETags go on from here, so that none of a deleted cluster passes for a new one's."""

    name = models.CharField(max_length=63, primary_key=True)
    last_etag = models.PositiveIntegerField(help_text="The highest ETag of its definition or its policy")

    def __str__(self) -> str:
        return self.name


class Node(models.Model):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="nodes")
    name = models.CharField(max_length=63)
    role = models.CharField(max_length=16)
    rack = models.CharField(max_length=63, blank=True, default="")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_node_a_name")]

    def __str__(self) -> str:
        return self.name


class Nic(models.Model):
    node = models.ForeignKey(Node, models.CASCADE, related_name="nics")
    name = models.CharField(max_length=80)
    role = models.CharField(max_length=16)
    speed_bytes_per_s = models.FloatField()

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["node", "name"], name="one_nic_a_name")]

    def __str__(self) -> str:
        return self.name


class Instance(models.Model):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="instances")
    name = models.CharField(max_length=63)
    role = models.CharField(max_length=16)
    nodes = models.JSONField(help_text="The names of the instance's nodes, in rank order")
    tp = models.PositiveIntegerField()
    dp = models.PositiveIntegerField()
    ep = models.PositiveIntegerField()
    url = models.CharField(max_length=500, blank=True)
    options = models.JSONField(default=dict, help_text="The InstanceSpec's other fields that are set")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_instance_a_name")]

    def __str__(self) -> str:
        return self.name
