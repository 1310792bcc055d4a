from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('whatif', '0001_initial'),
    ]

    operations = [
        migrations.AlterField(
            model_name='simulation',
            name='input',
            field=models.JSONField(help_text='A Study or a PlannerInput, in full'),
        ),
    ]
