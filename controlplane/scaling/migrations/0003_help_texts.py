from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('scaling', '0002_rename_counsel'),
    ]

    operations = [
        migrations.AlterField(
            model_name='storedadvice',
            name='advice',
            field=models.JSONField(help_text='A ScalingAdvice'),
        ),
    ]
