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


class Delivery(models.Model):
    """A delivery is one alert on its way to one destination. It ends when that has heard it resolve."""

    destination = models.CharField(max_length=64, help_text="The destination's key")
    alert = models.ForeignKey(
        Alert,
        models.SET_NULL,
        null=True,
        related_name="deliveries",
        help_text="Null once the alert's cluster is deleted",
    )
    notice = models.JSONField(help_text="The alert as it first was, which outlasts its cluster")
    heard_firing = models.BooleanField(default=False)
    failures = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["destination", "alert"], name="one_delivery_an_alert")]

    def __str__(self) -> str:
        return f"alert {self.alert_id} to {self.destination}"


class DestinationState(models.Model):
    """The state says how sending to a destination goes. Its URL is a secret, and is not stored."""

    key = models.CharField(max_length=64, primary_key=True)
    claimed_until = models.FloatField(default=0, help_text="One worker alone sends until this time")
    delivered_at = models.FloatField(null=True)
    failing_since = models.FloatField(null=True)
    error = models.TextField(blank=True, default="")

    def __str__(self) -> str:
        return self.key
