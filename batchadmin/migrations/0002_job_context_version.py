import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="JobContextVersion",
            fields=[
                (
                    "step",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="batchadmin.stepexecution",
                    ),
                ),
                ("number", models.BigIntegerField(help_text="The highest of an execution is its context.")),
                ("text", models.TextField()),
                (
                    "execution",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="batchadmin.jobexecution"
                    ),
                ),
            ],
            options={
                "db_table": "batchadmin_job_context_version",
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
    ]
