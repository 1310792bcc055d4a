from django.db import migrations, models


class Migration(migrations.Migration):
    """A model is renamed in Python alone, and help texts change. No table or column changes."""

    dependencies = [("scaling", "0001_initial")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Counsel", "StoredAdvice"),
                migrations.AlterModelTable("StoredAdvice", "scaling_counsel"),
            ]
        ),
        migrations.AlterField(
            model_name='storedadvice',
            name='advice',
            field=models.JSONField(help_text='A ScalingAdvice'),
        ),
        migrations.AlterField(
            model_name='resize',
            name='leaving',
            field=models.JSONField(help_text='The names of the nodes that the resize drained'),
        ),
        migrations.AlterField(
            model_name='resize',
            name='nodes',
            field=models.JSONField(help_text='The number of nodes that each pool is to have'),
        ),
        migrations.AlterField(
            model_name='resize',
            name='revision',
            field=models.PositiveIntegerField(help_text="The cluster's revision; a later one cancels the resize"),
        ),
    ]
