from django.db import migrations, models


class Migration(migrations.Migration):
    """Only help texts change."""

    dependencies = [("policies", "0002_guard")]

    operations = [
        migrations.AlterField(
            model_name='guard',
            name='baseline',
            field=models.JSONField(help_text='The SloMetrics from before the change'),
        ),
        migrations.AlterField(
            model_name='guard',
            name='judged',
            field=models.BooleanField(default=False, help_text='Latency has been reported since the change'),
        ),
    ]
