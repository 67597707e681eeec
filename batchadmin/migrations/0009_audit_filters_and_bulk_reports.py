from typing import Any

import django.utils.timezone
from django.db import migrations, models
from django.db.models.functions import Concat, Left, StrIndex

from batchadmin.text import searchable

JOB = Left(
    "subject", StrIndex(Concat("subject", models.Value(" "), output_field=models.TextField()), models.Value(" ")) - 1
)
NEWEST_FIRST = models.F("id").desc()


def make_errors_findable(apps: Any, schema_editor: Any) -> None:
    """Lists word a bad record's error in their own way, which the search text lacked."""
    summaries = apps.get_model("batchadmin", "InstanceSummary").objects.using(schema_editor.connection.alias)
    failed = summaries.filter(status="FAILED", error__startswith="Record ")
    for instance_id, error in list(failed.values_list("pk", "error")):
        with_error = Concat("search_text", models.Value(f" {searchable(error)}"), output_field=models.TextField())
        summaries.filter(pk=instance_id).update(search_text=with_error)


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0008_mended_rejects"),
    ]

    operations = [
        migrations.CreateModel(
            name="BulkReport",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("operation", models.CharField(max_length=20)),
                ("actor", models.TextField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "answers",
                    models.JSONField(
                        help_text="For each instance: its id, whether it was done, and what was said, as HTML."
                    ),
                ),
            ],
            options={
                "db_table": "batchadmin_bulk_report",
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.RemoveIndex("action", "batchadmin_act_actor_channel"),
        migrations.AddIndex(
            "action", models.Index(fields=["channel", "actor", "-id"], name="batchadmin_act_channel_actor")
        ),
        migrations.AddIndex("action", models.Index(fields=["at"], name="batchadmin_action_at")),
        migrations.AddIndex("action", models.Index(JOB, NEWEST_FIRST, name="batchadmin_action_job")),
        migrations.AddIndex("action", models.Index(JOB, "name", NEWEST_FIRST, name="batchadmin_act_job_name")),
        migrations.AddIndex("action", models.Index(JOB, "actor", NEWEST_FIRST, name="batchadmin_act_job_actor")),
        migrations.AddIndex("action", models.Index(JOB, "channel", NEWEST_FIRST, name="batchadmin_act_job_channel")),
        migrations.RunPython(make_errors_findable, migrations.RunPython.noop),
    ]
