from django.db import models


class StoredPlan(models.Model):
    """A cluster's recent plans are kept. The one with the highest number is in force."""

    cluster = models.ForeignKey("clusters.Cluster", models.CASCADE, related_name="plans")
    number = models.PositiveBigIntegerField()
    plan = models.JSONField(help_text="A twin.specs.plan.Plan")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-number"]
        constraints = [models.UniqueConstraint(fields=["cluster", "number"], name="one_plan_a_number")]

    def __str__(self) -> str:
        return f"plan {self.number}"
