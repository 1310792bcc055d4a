from typing import Any

from django.db import migrations, models


def mark_refused_runs(apps: Any, schema_editor: Any) -> None:
    """A what-if's stored outcome begins with `refused`, which is null unless the run was refused."""
    runs = apps.get_model("whatif", "Run").objects
    runs.filter(outcome__startswith='{"refused":"').update(refused=True)


class Migration(migrations.Migration):
    dependencies = [("whatif", "0005_remove_trace_content")]

    operations = [
        migrations.AddField(
            model_name="run",
            name="refused",
            field=models.BooleanField(default=False, help_text="The outcome is a refusal, with no figures"),
        ),
        migrations.RunPython(mark_refused_runs, migrations.RunPython.noop),
    ]
