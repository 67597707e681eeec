from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def describe_earlier_work(apps: Any, schema_editor: Any) -> None:
    """A correction used to keep the rows that it lacked, and an export selected rows by their provenance alone."""
    alias = schema_editor.connection.alias
    apps.get_model("batchadmin", "InstanceSummary").objects.using(alias).exclude(corrects=None).update(
        missing="unasked"
    )
    apps.get_model("batchadmin", "Manifest").objects.using(alias).update(selects_shared_rows=False)


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0002_deploys_and_table_counts"),
    ]

    operations = [
        migrations.CreateModel(
            name="Preparation",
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
                (
                    "unchanged",
                    models.BinaryField(
                        help_text="A bit for each record: whether it equals an earlier row that has no key."
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddField(
            model_name="amendment",
            name="table",
            field=models.TextField(help_text="For an undo, which may change several.", null=True),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="table_lock",
            field=models.JSONField(
                help_text="The table that the step is using, and whether it may share it.", null=True
            ),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="wrote_elsewhere",
            field=models.BooleanField(help_text="Whether the job's code wrote more than the records.", null=True),
        ),
        migrations.AddField(
            model_name="instancesummary",
            name="is_undone",
            field=models.BooleanField(default=False, help_text="Whether that undo has completed."),
        ),
        migrations.AddField(
            model_name="instancesummary",
            name="kept_facts",
            field=models.JSONField(help_text="What an undo needs to know of the history that was purged.", null=True),
        ),
        migrations.AddField(
            model_name="instancesummary",
            name="missing",
            field=models.CharField(default="", help_text="What to do with rows that its input lacks.", max_length=10),
        ),
        migrations.AddField(
            model_name="instancesummary",
            name="undo",
            field=models.ForeignKey(
                help_text="Once it has begun.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="batchadmin.jobinstance",
            ),
        ),
        migrations.AddField(
            model_name="manifest",
            name="selects_shared_rows",
            field=models.BooleanField(default=True, help_text="False if the first release pinned it."),
        ),
        migrations.AlterField(
            model_name="amendment",
            name="after",
            field=models.TextField(help_text="JSON, if the row has new values."),
        ),
        migrations.AlterField(
            model_name="amendment",
            name="before",
            field=models.TextField(help_text="JSON, if there was a row."),
        ),
        migrations.AlterField(
            model_name="amendment",
            name="kind",
            field=models.CharField(
                choices=[
                    ("amended", "Amended"),
                    ("removed", "Removed"),
                    ("missing", "Missing"),
                    ("released", "Released"),
                    ("marked", "Marked"),
                    ("unmarked", "Unmarked"),
                    ("restored", "Restored"),
                ],
                max_length=10,
            ),
        ),
        migrations.CreateModel(
            name="SyncMark",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("table", models.CharField(max_length=200)),
                ("digest", models.CharField(help_text="Of the key and the names of the marked fields.", max_length=64)),
                (
                    "primary_key",
                    models.TextField(help_text="A row that has since been made anew does not have the mark."),
                ),
                ("key", models.TextField()),
                ("before", models.TextField(help_text="JSON of the marked fields.")),
                ("after", models.TextField(help_text="JSON of the marked fields.")),
            ],
            options={
                "db_table": "batchadmin_sync_mark",
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "constraints": [models.UniqueConstraint(fields=("table", "digest"), name="batchadmin_sync_mark_once")],
            },
        ),
        migrations.AddField(
            model_name="failure",
            name="with_flags",
            field=models.TextField(default="", help_text="The message for the command line, if that has more to say."),
        ),
        migrations.RunPython(describe_earlier_work, migrations.RunPython.noop),
    ]
