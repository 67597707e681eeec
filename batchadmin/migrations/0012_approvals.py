import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0011_teams"),
    ]

    operations = [
        migrations.CreateModel(
            name="ApprovalRequest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("step", models.TextField(help_text="Empty if it asks for leave to change stored rows.")),
                ("reasons", models.JSONField(help_text="Which changes it asks leave for.")),
                (
                    "terms",
                    models.JSONField(
                        help_text="The parameters, and the digests of the inputs, for which the answer holds."
                    ),
                ),
                (
                    "shown_text",
                    models.TextField(help_text="The figures, as JSON. A JSON column would not keep the order of keys."),
                ),
                ("fingerprint", models.CharField(help_text="Of those figures.", max_length=64)),
                ("asked_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "decision",
                    models.CharField(
                        choices=[("approved", "Approved"), ("declined", "Declined"), ("not needed", "Not Needed")],
                        default="",
                        max_length=10,
                    ),
                ),
                ("decided_by", models.TextField(default="")),
                ("decided_at", models.DateTimeField(null=True)),
                ("is_used", models.BooleanField(default=False, help_text="Whether a run has gone on because of it.")),
                (
                    "instance",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="approval_requests",
                        to="batchadmin.jobinstance",
                    ),
                ),
                (
                    "top",
                    models.ForeignKey(
                        help_text="Itself, or the parent that ran it.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="batchadmin.jobinstance",
                    ),
                ),
            ],
            options={
                "db_table": "batchadmin_approval_request",
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(condition=models.Q(("decision", "")), fields=["top"], name="batchadmin_approval_open")
                ],
            },
        ),
    ]
