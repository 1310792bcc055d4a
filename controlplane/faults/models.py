from django.db import models


class Injection(models.Model):
    """An injection is a fault with its start and end, in seconds since the epoch."""

    cluster = models.ForeignKey("clusters.Cluster", models.CASCADE, related_name="faults")
    fault = models.JSONField(help_text="A twin.specs.fault.Fault")
    starts_at = models.FloatField()
    ends_at = models.FloatField(null=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"fault {self.pk}"
