from django.conf import settings
from django.db import models


class LoginLink(models.Model):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"login link for {self.user}"


class AuditEntry(models.Model):
    at = models.DateTimeField(auto_now_add=True)
    actor = models.CharField(max_length=200)
    action = models.CharField(max_length=63)
    subject = models.CharField(max_length=200)
    before = models.JSONField(null=True)
    after = models.JSONField(null=True)
    reason = models.TextField(blank=True, default="", help_text="Why Twinpath made the change by itself")
    revision = models.PositiveIntegerField(null=True, help_text="The revision that the change made")
    search_text = models.TextField(db_default="", help_text="See audit_documents.search_text")

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["subject", "id"], name="audit_by_subject")]

    def __str__(self) -> str:
        return f"{self.actor}: {self.action} {self.subject}"
