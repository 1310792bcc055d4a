from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('whatif', '0006_run_refused'),
    ]

    operations = [
        migrations.AddField(
            model_name='run',
            name='started_at',
            field=models.DateTimeField(blank=True, help_text='Of the latest attempt', null=True),
        ),
    ]
