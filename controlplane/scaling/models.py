from django.db import models


class StoredAdvice(models.Model):
    cluster = models.OneToOneField("clusters.Cluster", models.CASCADE, primary_key=True)
    advice = models.JSONField(help_text="A ScalingAdvice")

    class Meta:
        db_table = "scaling_counsel"

    def __str__(self) -> str:
        return f"advice for {self.cluster}"


class Resize(models.Model):
    """Advice that a simulated cluster is acting on."""

    cluster = models.OneToOneField("clusters.Cluster", models.CASCADE, primary_key=True)
    revision = models.PositiveIntegerField(help_text="Of the cluster; another change calls this one off")
    nodes = models.JSONField(help_text="How many each side is to have")
    leaving = models.JSONField(help_text="Names of the nodes that it drained")
    done_at = models.FloatField()

    def __str__(self) -> str:
        return f"resize of {self.cluster}"
