from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('clusters', '0006_help_texts'),
    ]

    operations = [
        migrations.AddField(
            model_name='cluster',
            name='drained_instances',
            field=models.JSONField(db_default=[], default=list, help_text='The sorted names of the instances that are drained by name'),
        ),
    ]
