from typing import Any

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from batchadmin.signals import incident


def keep_unsent_alerts(apps: Any, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """The first release sent the signal with the first try, so after that only the mail is owed."""
    alias = schema_editor.connection.alias
    deliveries = apps.get_model("batchadmin", "Delivery")._base_manager.using(alias)
    for alert in apps.get_model("batchadmin", "Alert")._base_manager.using(alias).filter(due_at__isnull=False):
        alert.subject = f"{alert.subject[:150]}: {alert.kind}"
        alert.save(using=alias, update_fields=["subject"])
        deliveries.create(alert=alert, channel="mail", channel_name="mail")
        if not alert.tries and incident.receivers:
            error = "It was raised before the upgrade. Resend gives it to the channels that have not had it."
            deliveries.create(
                alert=alert, channel="signal", channel_name="the signal's receivers", state="undelivered", error=error
            )


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0012_approvals"),
    ]

    operations = [
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "channel",
                    models.TextField(help_text="Its key, which for a webhook has a digest in place of the address."),
                ),
                ("channel_name", models.TextField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("sent", "Sent"),
                            ("undelivered", "Undelivered"),
                            ("dismissed", "Dismissed"),
                        ],
                        default="waiting",
                        max_length=11,
                    ),
                ),
                ("tries", models.PositiveIntegerField(default=0)),
                (
                    "since",
                    models.DateTimeField(default=django.utils.timezone.now, help_text="When its day of tries began."),
                ),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("error", models.TextField(default="", help_text="Why the last try failed.")),
            ],
            options={
                "verbose_name_plural": "deliveries",
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddField(
            model_name="alert",
            name="counts",
            field=models.JSONField(default=dict, help_text="The instance's records and rejects at the time."),
        ),
        migrations.AddField(
            model_name="alert",
            name="team",
            field=models.CharField(default="", max_length=50),
        ),
        migrations.AddField(
            model_name="delivery",
            name="alert",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="deliveries",
                to="batchadmin.alert",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["state", "due_at"], name="batchadmin_delivery_due"),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=models.UniqueConstraint(fields=("alert", "channel"), name="batchadmin_delivery_once"),
        ),
        migrations.RunPython(keep_unsent_alerts, migrations.RunPython.noop),
        migrations.RemoveIndex(
            model_name="alert",
            name="batchadmin_alert_due",
        ),
        migrations.RemoveField(
            model_name="alert",
            name="due_at",
        ),
        migrations.RemoveField(
            model_name="alert",
            name="tries",
        ),
    ]
