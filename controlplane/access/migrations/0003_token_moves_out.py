from django.db import migrations, models


class Migration(migrations.Migration):
    """The app `tokens` takes over the model. Its table stays as it is."""

    dependencies = [
        ('access', '0002_audit_reason'),
        ('tokens', '0001_initial'),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(name='Token'),
                migrations.AlterField(
                    model_name='auditentry',
                    name='reason',
                    field=models.TextField(blank=True, default='', help_text='Why Twinpath made the change by itself'),
                ),
            ],
        ),
    ]
