from django.db import migrations, models


class Migration(migrations.Migration):
    """Only help texts change."""

    dependencies = [("clusters", "0005_instance_options")]

    operations = [
        migrations.AlterField(
            model_name='cluster',
            name='commands',
            field=models.PositiveIntegerField(default=0, help_text='Counts changes to the injected faults'),
        ),
        migrations.AlterField(
            model_name='cluster',
            name='drained',
            field=models.JSONField(default=list, help_text='The sorted names of the drained nodes'),
        ),
        migrations.AlterField(
            model_name='cluster',
            name='revision',
            field=models.PositiveIntegerField(default=0, help_text='Counts changes to the definition'),
        ),
        migrations.AlterField(
            model_name='cluster',
            name='scaling',
            field=models.JSONField(default=dict, help_text='The Scaling settings that are not defaults'),
        ),
        migrations.AlterField(
            model_name='cluster',
            name='serving',
            field=models.JSONField(help_text='A ClusterSpec, or null if none is declared', null=True),
        ),
        migrations.AlterField(
            model_name='cluster',
            name='workload',
            field=models.JSONField(help_text='The Workload that a simulated cluster plays', null=True),
        ),
        migrations.AlterField(
            model_name='instance',
            name='nodes',
            field=models.JSONField(help_text="The names of the instance's nodes, in rank order"),
        ),
        migrations.AlterField(
            model_name='instance',
            name='options',
            field=models.JSONField(default=dict, help_text="The InstanceSpec's other fields that are set"),
        ),
    ]
