from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("whatif", "0004_traces_into_chunks"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="trace",
            name="content",
        ),
    ]
