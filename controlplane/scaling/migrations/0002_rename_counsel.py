from django.db import migrations


class Migration(migrations.Migration):
    """The model is renamed in Python alone. Its table keeps its name."""

    dependencies = [("scaling", "0001_initial")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Counsel", "StoredAdvice"),
                migrations.AlterModelTable("StoredAdvice", "scaling_counsel"),
            ]
        )
    ]
