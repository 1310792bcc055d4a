from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('telemetry', '0004_rename_present'),
    ]

    operations = [
        migrations.AlterField(
            model_name='storedclusterstate',
            name='watch',
            field=models.TextField(default='{}', help_text='A ClusterState'),
        ),
    ]
