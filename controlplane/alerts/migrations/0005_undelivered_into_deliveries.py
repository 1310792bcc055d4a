"""What the webhook has yet to hear, and the firing alerts that it has heard, become its deliveries."""

from typing import Any

from django.db import migrations
from django.db.models import Q

COPIED = ("id", "kind", "subject", "summary", "started_at", "fired_at", "cleared_at", "resolved_at")


def basis_of(cluster: Any) -> str:
    if cluster.simulated:
        return "simulated"
    return "emulated" if cluster.instances.filter(options__has_key="emulated").exists() else "measured"


def make_deliveries(apps: Any, _: object) -> None:
    fired = apps.get_model("alerts", "Alert").objects.exclude(fired_at=None)
    for alert in fired.filter(Q(undelivered=True) | Q(resolved_at=None)).order_by("pk"):
        notice = {name: getattr(alert, name) for name in COPIED} | {
            "cluster": alert.cluster.name,
            "basis": basis_of(alert.cluster),
            "state": "firing" if alert.resolved_at is None else "resolved",
            "url": None,
        }
        alert.deliveries.create(destination="webhook", notice=notice, heard_firing=not alert.undelivered)


class Migration(migrations.Migration):
    dependencies = [("alerts", "0004_deliveries"), ("clusters", "0008_remade_and_intended")]

    operations = [migrations.RunPython(make_deliveries, migrations.RunPython.noop)]
