from django.db import models


class Alert(models.Model):
    """An alert is pending from `started_at`, firing from `fired_at`, and over at `resolved_at`."""

    cluster = models.ForeignKey("clusters.Cluster", models.CASCADE, related_name="alerts")
    kind = models.CharField(max_length=16)
    subject = models.CharField(max_length=63)
    summary = models.TextField(help_text="The condition as it is now or, once resolved, at its worst")
    worst_summary = models.TextField(blank=True, default="", db_default="")
    worst_severity = models.FloatField(default=0, db_default=0)
    started_at = models.FloatField()
    fired_at = models.FloatField(null=True)
    cleared_at = models.FloatField(null=True, help_text="When the alert's condition went away")
    resolved_at = models.FloatField(null=True)
    undelivered = models.BooleanField(default=False, help_text="The webhook has yet to hear this state")

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["cluster", "kind", "subject"],
                condition=models.Q(resolved_at=None),
                name="one_open_alert",
            )
        ]

    def __str__(self) -> str:
        return self.summary
