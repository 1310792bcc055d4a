from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('scaling', '0003_help_texts'),
    ]

    operations = [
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
