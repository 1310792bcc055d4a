import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("whatif", "0002_help_texts"),
    ]

    operations = [
        migrations.AlterField(model_name="trace", name="content", field=models.BinaryField(default=b"")),
        migrations.AddField(
            model_name="simulation",
            name="fingerprint",
            field=models.CharField(
                blank=True,
                help_text="A repeated start has the same one",
                max_length=64,
                null=True,
                unique=True,
            ),
        ),
        migrations.AddField(
            model_name="simulation",
            name="request",
            field=models.TextField(
                blank=True, default="", help_text="As JSON text, since JSONB reorders keys"
            ),
        ),
        migrations.AddField(
            model_name="trace",
            name="size_bytes",
            field=models.PositiveBigIntegerField(help_text="Null until every chunk is stored", null=True),
        ),
        migrations.CreateModel(
            name="TraceChunk",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("compressed", models.BinaryField(help_text="With zlib")),
                (
                    "trace",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="chunks", to="whatif.trace"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("trace", "number"), name="one_chunk_a_number")
                ],
            },
        ),
    ]
