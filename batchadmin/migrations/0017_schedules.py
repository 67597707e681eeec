import uuid

import django.utils.timezone
from django.db import migrations, models

import batchadmin.repository.fields


class Migration(migrations.Migration):
    dependencies = [
        ("batchadmin", "0016_given_files"),
    ]

    operations = [
        migrations.CreateModel(
            name="SchedulerHeartbeat",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("process", models.TextField()),
                ("seen_at", models.DateTimeField()),
                ("alive_until", models.DateTimeField()),
            ],
            options={
                "db_table": "batchadmin_scheduler_heartbeat",
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="ScheduleState",
            fields=[
                ("job_name", models.CharField(max_length=100, primary_key=True, serialize=False)),
                (
                    "started_at",
                    batchadmin.repository.fields.UtcTimestampField(
                        default=django.utils.timezone.now, help_text="Earlier slots run only in a backfill."
                    ),
                ),
                (
                    "planned_until",
                    batchadmin.repository.fields.UtcTimestampField(
                        default=django.utils.timezone.now, help_text="The slots up to then have been stored."
                    ),
                ),
                ("zone", models.TextField(default="", help_text="The schedule's time zone at that time.")),
                (
                    "adopted_until",
                    models.BigIntegerField(default=0, help_text="The last instance that was looked at for a slot."),
                ),
                ("paused_at", models.DateTimeField(null=True)),
                ("paused_by", models.TextField(default="")),
                ("pause_reason", models.TextField(default="")),
                (
                    "problem",
                    models.TextField(
                        default="", help_text="What is wrong with the schedule itself, or with its folder."
                    ),
                ),
            ],
            options={
                "db_table": "batchadmin_schedule_state",
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Slot",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job_name", models.CharField(max_length=100)),
                ("key", models.CharField(help_text="Its date, or its time in UTC.", max_length=40)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("launched", "Launched"),
                            ("left out", "Left Out"),
                            ("skipped", "Skipped"),
                            ("passed over", "Passed Over"),
                            ("refused", "Refused"),
                            ("overtaken", "Overtaken"),
                            ("given up", "Given Up"),
                        ],
                        max_length=11,
                    ),
                ),
                ("note", models.TextField(default="", help_text="What it waits for, or why it will not run.")),
                ("asked_by", models.TextField(default="", help_text="The person who skipped or backfilled it.")),
                (
                    "opened_at",
                    models.DateTimeField(default=django.utils.timezone.now, help_text="When it began to wait."),
                ),
                ("is_late", models.BooleanField(default=False, help_text="It could not be launched by its deadline.")),
                (
                    "refused_with",
                    models.CharField(default="", help_text="A digest of what its refused launch had.", max_length=64),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddField(
            model_name="instancesummary",
            name="slot",
            field=models.CharField(help_text="Its key, if its job has a schedule.", max_length=40, null=True),
        ),
        migrations.AddIndex(
            model_name="instancesummary",
            index=models.Index(
                condition=models.Q(("slot__isnull", False)), fields=["job_name", "slot"], name="batchadmin_summary_slot"
            ),
        ),
        migrations.AddIndex(
            model_name="slot",
            index=models.Index(fields=["job_name", "state"], name="batchadmin_slot_state"),
        ),
        migrations.AddConstraint(
            model_name="slot",
            constraint=models.UniqueConstraint(fields=("job_name", "key"), name="batchadmin_slot_once"),
        ),
    ]
