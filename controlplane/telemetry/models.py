"""Times here are seconds since the epoch, by the control plane's clock."""

from django.db import models


class Source(models.Model):
    """A source is an agent, under the name that it gives itself."""

    cluster = models.ForeignKey("clusters.Cluster", models.CASCADE, related_name="sources")
    name = models.CharField(max_length=63)
    kind = models.CharField(max_length=16)
    follows_plans = models.BooleanField(default=False)
    plan_number = models.PositiveBigIntegerField(
        null=True, help_text="The last plan that the agent acknowledged"
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_source_a_name")]

    def __str__(self) -> str:
        return self.name


class Boot(models.Model):
    """A boot is one run of an agent. Its highest number and its gaps say which of its samples are stored."""

    source = models.ForeignKey(Source, models.CASCADE)
    boot_id = models.CharField(max_length=63)
    sequence = models.PositiveBigIntegerField(default=0)
    gaps = models.JSONField(null=True, help_text="The first and last number of each gap below `sequence`")
    heard_at = models.FloatField()
    clock_offset_s = models.FloatField(null=True, help_text="Added to the agent's clock to give the server's")
    sampled_at = models.FloatField(null=True, help_text="When the newest stored sample was taken")
    ended = models.BooleanField(db_default=False, default=False, help_text="The newest sample was final")
    placed = models.JSONField(null=True, help_text="The newest sample's PlacedLoads, if it had the key")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["source", "boot_id"], name="one_boot_an_id")]

    def __str__(self) -> str:
        return self.boot_id


class StoredSample(models.Model):
    """A sample waits here for the next tick, and is kept for two minutes after it was taken."""

    # The check of a foreign key would double the cost of an insert. Expiry deletes any orphan.
    source = models.ForeignKey(
        Source, models.CASCADE, related_name="samples", db_index=False, db_constraint=False
    )
    cluster_id = models.BigIntegerField(null=True, help_text="The source's cluster, for the index")
    at = models.FloatField()
    stored_at = models.FloatField(null=True)
    packed = models.BinaryField(help_text="A twin.specs.sample.Sample, as deflated JSON")
    folded = models.BooleanField(default=False, help_text="A tick has added it to the state and the rollups")

    class Meta:
        indexes = [
            models.Index(
                fields=["cluster_id", "at"], condition=models.Q(folded=False), name="samples_waiting"
            ),
            models.Index(fields=["source", "at"], name="samples_of_source"),
        ]

    def __str__(self) -> str:
        return f"sample at {self.at}"


class DroppedSamples(models.Model):
    """This row counts a cluster's samples that were acknowledged, but never reached its history."""

    cluster = models.OneToOneField("clusters.Cluster", models.CASCADE, primary_key=True)
    samples = models.PositiveBigIntegerField(default=0)
    at = models.FloatField(help_text="When the last were dropped")
    reason = models.TextField(help_text="Why the last were dropped")

    def __str__(self) -> str:
        return f"{self.samples} dropped samples"


class StoredClusterState(models.Model):
    """This row holds a cluster's state as of its last tick. Its lock lets one tick run at a time."""

    cluster = models.OneToOneField("clusters.Cluster", models.CASCADE, primary_key=True)
    sequence = models.PositiveBigIntegerField(
        default=0, help_text="Counts ticks, and other changes to the state"
    )
    ticked_at = models.FloatField(default=0)
    state = models.TextField(default="{}", db_column="watch", help_text="A ClusterState, as JSON")
    status = models.TextField(default="{}", help_text="The Status at the last tick, as JSON")
    summary = models.TextField(default="{}", db_default="{}", help_text="A StateSummary, as JSON")

    class Meta:
        db_table = "telemetry_present"

    def __str__(self) -> str:
        return f"state at tick {self.sequence}"


class Rollup(models.Model):
    """A rollup is the sum of a cluster's samples over the `width_s` seconds from `start`."""

    cluster = models.ForeignKey("clusters.Cluster", models.CASCADE, related_name="rollups")
    width_s = models.PositiveIntegerField()
    start = models.BigIntegerField()
    covered = models.TextField(default="0", help_text="In hexadecimal, a bit for each second that has data")
    aggregate = models.JSONField(
        default=dict, db_column="tally", help_text="A ClusterAggregate, in its flat form"
    )
    digest = models.BigIntegerField(null=True, help_text="Of `covered` and `aggregate`, to key a cache by")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["cluster", "width_s", "start"], name="one_rollup_a_span")
        ]

    def __str__(self) -> str:
        return f"{self.width_s} s from {self.start}"


class NodeLoadSnapshot(models.Model):
    """A snapshot holds the load of each of a cluster's live nodes at one time."""

    cluster = models.ForeignKey("clusters.Cluster", models.CASCADE, related_name="node_snapshots")
    at = models.BigIntegerField()
    nodes = models.JSONField(help_text="Each node's NodeFigures, by its name")

    class Meta:
        db_table = "telemetry_frame"
        constraints = [models.UniqueConstraint(fields=["cluster", "at"], name="one_frame_a_time")]

    def __str__(self) -> str:
        return f"node loads at {self.at}"
