from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('predictions', '0002_prediction_assumptions'),
    ]

    operations = [
        migrations.AlterField(
            model_name='prediction',
            name='predicted',
            field=models.JSONField(help_text='A ServingMetrics'),
        ),
    ]
