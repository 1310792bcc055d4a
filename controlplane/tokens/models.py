from django.db import models
from django.utils import timezone


class Token(models.Model):
    """A token's secret is shown once, and only its digest is stored."""

    name = models.CharField(max_length=63, unique=True)
    role = models.CharField(max_length=16)
    digest = models.CharField(max_length=64, unique=True)
    cluster = models.ForeignKey("clusters.Cluster", models.CASCADE, null=True)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True)

    class Meta:
        db_table = "access_token"

    def __str__(self) -> str:
        return self.name

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()
