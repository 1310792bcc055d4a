from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("telemetry", "0006_plain_names")]

    operations = [
        migrations.AlterField(
            "NodeLoadSnapshot", "nodes", models.JSONField(help_text="Each node's NodeFigures, by its name")
        )
    ]
