from django.db import models


class StoredAdvice(models.Model):
    """A cluster's latest scaling advice replaces the one before."""

    cluster = models.OneToOneField("clusters.Cluster", models.CASCADE, primary_key=True)
    advice = models.JSONField(help_text="A ScalingAdvice")

    class Meta:
        db_table = "scaling_counsel"

    def __str__(self) -> str:
        return f"advice for {self.cluster}"


class Resize(models.Model):
    """A resize exists while a simulated cluster is applying advice."""

    cluster = models.OneToOneField("clusters.Cluster", models.CASCADE, primary_key=True)
    revision = models.PositiveIntegerField(help_text="The cluster's revision; a later one cancels the resize")
    nodes = models.JSONField(help_text="The number of nodes that each pool is to have")
    leaving = models.JSONField(help_text="The names of the nodes that the resize drained")
    done_at = models.FloatField()

    def __str__(self) -> str:
        return f"resize of {self.cluster}"
