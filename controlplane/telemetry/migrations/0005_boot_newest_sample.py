from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('telemetry', '0004_plain_names'),
    ]

    operations = [
        migrations.AddField(
            model_name='boot',
            name='ended',
            field=models.BooleanField(db_default=False, default=False, help_text='The newest sample was final'),
        ),
        migrations.AddField(
            model_name='boot',
            name='placed',
            field=models.JSONField(help_text="The newest sample's PlacedLoads, if it had the key", null=True),
        ),
        migrations.AddField(
            model_name='boot',
            name='sampled_at',
            field=models.FloatField(help_text='When the newest stored sample was taken', null=True),
        ),
    ]
