from django.db import migrations


class Migration(migrations.Migration):
    """The model is renamed in Python alone. Its table keeps its name."""

    dependencies = [("telemetry", "0003_frame")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Present", "StoredClusterState"),
                migrations.AlterModelTable("StoredClusterState", "telemetry_present"),
            ]
        )
    ]
