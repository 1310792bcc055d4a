from django.db import models


class Prediction(models.Model):
    """The twin's prediction for one stretch of a cluster's time, and what was measured in it."""

    cluster = models.ForeignKey("clusters.Cluster", models.CASCADE, related_name="predictions")
    since = models.FloatField()
    until = models.FloatField()
    predicted = models.JSONField(help_text="A ServingMetrics")
    measured = models.JSONField()
    trouble = models.TextField(blank=True)
    """The drift warning is empty if the prediction was close enough."""
    assumptions = models.JSONField(default=list)

    class Meta:
        ordering = ["-until"]
        indexes = [models.Index(fields=["cluster", "until"], name="predictions_by_time")]

    def __str__(self) -> str:
        return f"prediction until {self.until}"


class Pause(models.Model):
    """A cluster has a pause while its latest attempt at a prediction has given none."""

    cluster = models.OneToOneField("clusters.Cluster", models.CASCADE, related_name="+")
    reason = models.TextField()

    def __str__(self) -> str:
        return self.reason
