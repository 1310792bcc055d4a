from django.db import models


class Incident(models.Model):
    """An incident is a stretch of time with one diagnosis. The cause `none` records a calm one.

    Its times are in seconds since the epoch. A cause that comes and goes within seconds makes one incident,
    so two incidents may overlap.
    """

    cluster = models.ForeignKey("clusters.Cluster", models.CASCADE, related_name="incidents", db_index=False)
    cause = models.CharField(max_length=32)
    started_at = models.FloatField()
    seen_at = models.FloatField(help_text="When the diagnosis was last made")
    diagnosis = models.JSONField(help_text="The Diagnosis at the worst moment, with its evidence")
    worst_at = models.FloatField()
    worst_backlog = models.FloatField(help_text="This many requests waited at the worst moment")

    class Meta:
        ordering = ["-started_at", "-id"]
        indexes = [models.Index(fields=["cluster", "seen_at"], name="incidents_by_end")]

    def __str__(self) -> str:
        return f"{self.cause} from {self.started_at:.0f}"

    @property
    def subjects(self) -> list[str]:
        return list(self.diagnosis["subjects"])

    @property
    def duration_s(self) -> float:
        return self.seen_at - self.started_at
