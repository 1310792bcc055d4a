from django.db import models


class Cluster(models.Model):
    name = models.CharField(max_length=63, unique=True)
    simulated = models.BooleanField(default=False)
    revision = models.PositiveIntegerField(default=0, help_text="Counts changes to it and to its parts")
    serving = models.JSONField(null=True, help_text="A ClusterSpec")
    workload = models.JSONField(null=True)
    slo = models.JSONField(default=dict)
    scaling = models.JSONField(default=dict, help_text="Where it differs from twin.specs.scaling.Scaling")
    commands = models.PositiveIntegerField(default=0, help_text="Counts changes to its faults")
    drained = models.JSONField(default=list, help_text="Names of nodes, sorted")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def basis(self) -> str:
        """Where its figures come from."""
        if self.simulated:
            return "simulated"
        return "emulated" if self.instances.filter(options__has_key="emulated").exists() else "measured"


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
    nodes = models.JSONField(help_text="Their names, in rank order")
    tp = models.PositiveIntegerField()
    dp = models.PositiveIntegerField()
    ep = models.PositiveIntegerField()
    url = models.CharField(max_length=500, blank=True)
    options = models.JSONField(default=dict, help_text="Its engine and its ports, where they are given")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_instance_a_name")]

    def __str__(self) -> str:
        return self.name
