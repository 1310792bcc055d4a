from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('clusters', '0005_instance_options'),
    ]

    operations = [
        migrations.AlterField(
            model_name='cluster',
            name='serving',
            field=models.JSONField(help_text='A ClusterSpec', null=True),
        ),
    ]
