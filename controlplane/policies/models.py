from typing import Any

from django.db import models


class Revision(models.Model):
    """A revision is one version of a cluster's policy. `clusters.services.create` adds the first."""

    cluster = models.ForeignKey("clusters.Cluster", models.CASCADE, related_name="policies")
    number = models.PositiveIntegerField()
    policy = models.JSONField(help_text="A twin.specs.policy.Policy")
    author = models.CharField(max_length=200)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-number"]
        get_latest_by = "number"
        constraints = [models.UniqueConstraint(fields=["cluster", "number"], name="one_revision_a_number")]

    def __str__(self) -> str:
        return f"revision {self.number}"

    def save(self, **options: Any) -> None:
        if not self._state.adding:
            raise TypeError("a policy revision never changes; add another")
        super().save(**options)


class Guard(models.Model):
    """A guard watches a revision from `since` to `until`. Its `outcome` is empty while it watches."""

    revision = models.OneToOneField(Revision, models.CASCADE, primary_key=True)
    baseline = models.JSONField(help_text="The SloMetrics from before the change")
    since = models.FloatField()
    until = models.FloatField()
    judged = models.BooleanField(default=False, help_text="Latency has been reported since the change")
    """Only the workers of an earlier release use this, as they still do during an upgrade."""
    trend = models.JSONField(
        null=True, help_text="The Trend before the change, if more than its mean is known"
    )
    forecast = models.JSONField(null=True, help_text="The twin's latest Forecast")
    wants_forecast = models.BooleanField(default=False, db_default=False)
    finding = models.TextField(blank=True, default="", db_default="", help_text="What the last review found")
    reviewed_at = models.FloatField(null=True)
    judged_until = models.FloatField(null=True, help_text="The last review had telemetry up to this time")
    overtime_until = models.FloatField(null=True, help_text="A guard that is undecided waits until this time")
    outcome = models.CharField(max_length=16, blank=True, db_index=True)
    reason = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"guard of {self.revision}"
