from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('policies', '0002_guard'),
    ]

    operations = [
        migrations.AlterField(
            model_name='guard',
            name='baseline',
            field=models.JSONField(help_text='An SloMetrics'),
        ),
    ]
