from django.db import migrations, models


class Migration(migrations.Migration):
    """Models and fields are renamed in Python alone. No table or column changes."""

    dependencies = [("telemetry", "0003_frame")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Present", "StoredClusterState"),
                migrations.AlterModelTable("StoredClusterState", "telemetry_present"),
            ]
        ),
        migrations.AlterField(
            model_name='storedclusterstate',
            name='watch',
            field=models.TextField(default='{}', help_text='A ClusterState'),
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Frame", "NodeLoadSnapshot"),
                migrations.AlterModelTable("NodeLoadSnapshot", "telemetry_frame"),
                migrations.AlterField(
                    "NodeLoadSnapshot",
                    "cluster",
                    models.ForeignKey("clusters.cluster", models.CASCADE, related_name="node_snapshots"),
                ),
                migrations.AlterField(
                    "NodeLoadSnapshot", "nodes", models.JSONField(help_text="A NodeLoad for each node's name")
                ),
                migrations.RenameField("StoredClusterState", "watch", "state"),
                migrations.AlterField(
                    "StoredClusterState",
                    "state",
                    models.TextField(default="{}", db_column="watch", help_text="A ClusterState, as JSON"),
                ),
                migrations.AlterField(
                    "StoredClusterState",
                    "status",
                    models.TextField(default="{}", help_text="The Status at the last tick, as JSON"),
                ),
                migrations.RenameField("Rollup", "tally", "aggregate"),
                migrations.AlterField(
                    "Rollup",
                    "aggregate",
                    models.JSONField(
                        default=dict, db_column="tally", help_text="A ClusterAggregate, in its flat form"
                    ),
                ),
                migrations.AlterField(
                    "Source",
                    "plan_number",
                    models.PositiveBigIntegerField(
                        null=True, help_text="The last plan that the agent acknowledged"
                    ),
                ),
                migrations.AlterField(
                    "Boot",
                    "clock_offset_s",
                    models.FloatField(null=True, help_text="Added to the agent's clock to give the server's"),
                ),
                migrations.AlterField(
                    "StoredSample",
                    "folded",
                    models.BooleanField(
                        default=False, help_text="A tick has added it to the state and the rollups"
                    ),
                ),
            ]
        ),
        migrations.AlterField(
            "NodeLoadSnapshot", "nodes", models.JSONField(help_text="Each node's NodeFigures, by its name")
        ),
    ]
