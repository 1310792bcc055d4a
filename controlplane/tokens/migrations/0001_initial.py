import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    """The app `access` made the table, so only the model's state is created here."""

    dependencies = [
        ('access', '0002_audit_reason'),
        ('clusters', '0001_initial'),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name='Token',
                    fields=[
                        ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                        ('name', models.CharField(max_length=63, unique=True)),
                        ('role', models.CharField(max_length=16)),
                        ('digest', models.CharField(max_length=64, unique=True)),
                        ('created_at', models.DateTimeField(auto_now_add=True)),
                        ('expires_at', models.DateTimeField(null=True)),
                        ('cluster', models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, to='clusters.cluster')),
                    ],
                    options={'db_table': 'access_token'},
                ),
            ],
        ),
    ]
