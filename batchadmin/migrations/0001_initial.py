import uuid
from contextlib import suppress
from typing import Any

import django.db.models.deletion
import django.utils.timezone
from django.db import DatabaseError, migrations, models, transaction

import batchadmin.repository.fields

SPRING_SEQUENCES = {
    "batch_job_instance_job_instance_id_seq": "batch_job_instance_seq",
    "batch_job_execution_job_execution_id_seq": "batch_job_execution_seq",
    "batch_step_execution_step_execution_id_seq": "batch_step_execution_seq",
}


def name_sequences_as_spring_does(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "postgresql":
        for ours, springs in SPRING_SEQUENCES.items():
            schema_editor.execute(f"ALTER SEQUENCE {ours} RENAME TO {springs}")


def index_search_text(apps: Any, schema_editor: Any) -> None:
    """A role that may not create the extension still gets a search, by scanning."""
    if schema_editor.connection.vendor == "postgresql":
        with suppress(DatabaseError), transaction.atomic(schema_editor.connection.alias):
            schema_editor.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
            schema_editor.execute(
                "CREATE INDEX batchadmin_summary_search ON batchadmin_instance_summary"
                " USING gin (search_text gin_trgm_ops) WITH (fastupdate = off)"
            )


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="JobInstance",
            fields=[
                ("id", models.BigAutoField(db_column="job_instance_id", primary_key=True, serialize=False)),
                ("version", models.BigIntegerField(default=0, null=True)),
                ("job_name", models.CharField(max_length=100)),
                ("job_key", models.CharField(max_length=32)),
            ],
            options={
                "db_table": "batch_job_instance",
                "permissions": [("operate_jobinstance", "Can launch, restart, stop and abandon job instances")],
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "constraints": [models.UniqueConstraint(fields=("job_name", "job_key"), name="job_inst_un")],
            },
        ),
        migrations.CreateModel(
            name="JobExecution",
            fields=[
                ("id", models.BigAutoField(db_column="job_execution_id", primary_key=True, serialize=False)),
                ("version", models.BigIntegerField(default=0, null=True)),
                (
                    "job_instance",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="executions",
                        to="batchadmin.jobinstance",
                    ),
                ),
                ("create_time", batchadmin.repository.fields.UtcTimestampField()),
                ("start_time", batchadmin.repository.fields.UtcTimestampField(null=True)),
                ("end_time", batchadmin.repository.fields.UtcTimestampField(null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("STARTING", "Starting"),
                            ("STARTED", "Started"),
                            ("STOPPING", "Stopping"),
                            ("STOPPED", "Stopped"),
                            ("FAILED", "Failed"),
                            ("COMPLETED", "Completed"),
                            ("ABANDONED", "Abandoned"),
                        ],
                        max_length=10,
                        null=True,
                    ),
                ),
                ("exit_code", models.CharField(max_length=2500, null=True)),
                ("exit_message", models.CharField(default="", max_length=2500, null=True)),
                ("last_updated", batchadmin.repository.fields.UtcTimestampField(null=True)),
            ],
            options={
                "db_table": "batch_job_execution",
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="JobExecutionParameter",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "job_execution_id",
                        "parameter_name",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "job_execution",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="parameters",
                        to="batchadmin.jobexecution",
                    ),
                ),
                ("parameter_name", models.CharField(max_length=100)),
                ("parameter_type", models.CharField(max_length=100)),
                ("parameter_value", models.CharField(max_length=2500, null=True)),
                ("identifying", batchadmin.repository.fields.FixedCharField(max_length=1)),
            ],
            options={
                "db_table": "batch_job_execution_params",
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="StepExecution",
            fields=[
                ("id", models.BigAutoField(db_column="step_execution_id", primary_key=True, serialize=False)),
                ("version", models.BigIntegerField(default=0)),
                ("step_name", models.CharField(max_length=100)),
                (
                    "job_execution",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="steps", to="batchadmin.jobexecution"
                    ),
                ),
                ("create_time", batchadmin.repository.fields.UtcTimestampField()),
                ("start_time", batchadmin.repository.fields.UtcTimestampField(null=True)),
                ("end_time", batchadmin.repository.fields.UtcTimestampField(null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("STARTING", "Starting"),
                            ("STARTED", "Started"),
                            ("STOPPING", "Stopping"),
                            ("STOPPED", "Stopped"),
                            ("FAILED", "Failed"),
                            ("COMPLETED", "Completed"),
                            ("ABANDONED", "Abandoned"),
                        ],
                        max_length=10,
                        null=True,
                    ),
                ),
                ("commit_count", models.BigIntegerField(default=0, null=True)),
                ("read_count", models.BigIntegerField(default=0, null=True)),
                ("filter_count", models.BigIntegerField(default=0, null=True)),
                ("write_count", models.BigIntegerField(default=0, null=True)),
                ("read_skip_count", models.BigIntegerField(default=0, null=True)),
                ("write_skip_count", models.BigIntegerField(default=0, null=True)),
                ("process_skip_count", models.BigIntegerField(default=0, null=True)),
                ("rollback_count", models.BigIntegerField(default=0, null=True)),
                ("exit_code", models.CharField(max_length=2500, null=True)),
                ("exit_message", models.CharField(default="", max_length=2500, null=True)),
                ("last_updated", batchadmin.repository.fields.UtcTimestampField(null=True)),
            ],
            options={
                "db_table": "batch_step_execution",
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="JobExecutionContext",
            fields=[
                (
                    "job_execution",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="context",
                        serialize=False,
                        to="batchadmin.jobexecution",
                    ),
                ),
                ("short_context", models.CharField(max_length=2500)),
                ("serialized_context", models.TextField(null=True)),
            ],
            options={
                "db_table": "batch_job_execution_context",
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="StepExecutionContext",
            fields=[
                (
                    "step_execution",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="context",
                        serialize=False,
                        to="batchadmin.stepexecution",
                    ),
                ),
                ("short_context", models.CharField(max_length=2500)),
                ("serialized_context", models.TextField(null=True)),
            ],
            options={
                "db_table": "batch_step_execution_context",
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="InstanceSummary",
            fields=[
                (
                    "instance",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="summary",
                        serialize=False,
                        to="batchadmin.jobinstance",
                    ),
                ),
                ("job_name", models.CharField(max_length=100)),
                ("label", models.TextField(help_text="The identifying parameters.")),
                ("run_id", models.BigIntegerField(null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("STARTING", "Starting"),
                            ("STARTED", "Started"),
                            ("STOPPING", "Stopping"),
                            ("STOPPED", "Stopped"),
                            ("FAILED", "Failed"),
                            ("COMPLETED", "Completed"),
                            ("ABANDONED", "Abandoned"),
                        ],
                        max_length=10,
                    ),
                ),
                ("attempts", models.PositiveIntegerField()),
                (
                    "last_execution",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="batchadmin.jobexecution"
                    ),
                ),
                ("step_names", models.JSONField(help_text="The job's steps at the last attempt.")),
                (
                    "lease_id",
                    models.BigIntegerField(help_text="The last execution, or that of the top parent which ran it."),
                ),
                (
                    "pauses_taken",
                    models.JSONField(default=list, help_text="The Stop transitions that a restart goes past."),
                ),
                (
                    "corrects",
                    models.TextField(help_text="The manifest that it, or a child, was launched to correct.", null=True),
                ),
                (
                    "replaces",
                    models.ForeignKey(
                        help_text="As a correction.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="batchadmin.jobinstance",
                    ),
                ),
                ("amend", models.BooleanField(default=False)),
                (
                    "superseded_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="batchadmin.jobinstance",
                    ),
                ),
                ("error", models.TextField()),
                (
                    "turn",
                    models.CharField(
                        help_text="A serial job's name, while it runs.", max_length=100, null=True, unique=True
                    ),
                ),
                (
                    "interrupted",
                    models.BooleanField(default=False, help_text="By SIGTERM or a lost worker, and by no person."),
                ),
                (
                    "resumes",
                    models.PositiveIntegerField(
                        default=0, help_text="Unattended restarts since a person last launched it."
                    ),
                ),
                (
                    "records",
                    models.BigIntegerField(default=0, help_text="The most that one step, or a child's, has read."),
                ),
                (
                    "has_worked",
                    models.BooleanField(default=False, help_text="Whether records or a task have been committed."),
                ),
                ("rejected", models.BigIntegerField(default=0, help_text="With its children's.")),
                ("seconds", models.FloatField(default=0, help_text="Of work, over all attempts.")),
                (
                    "purged",
                    models.JSONField(default=list, help_text="The kinds of detail that a purge has begun to remove."),
                ),
                (
                    "purge_ended",
                    models.BooleanField(default=False, help_text="No later purge has anything left to remove."),
                ),
                (
                    "search_text",
                    models.TextField(help_text="Its ids, parameters, digest and errors, folded for searching."),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("updated_at", models.DateTimeField()),
            ],
            options={
                "verbose_name_plural": "instance summaries",
                "db_table": "batchadmin_instance_summary",
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(fields=["status", "-instance"], name="batchadmin_summary_status"),
                    models.Index(fields=["status", "-updated_at"], name="batchadmin_summary_latest"),
                    models.Index(fields=["job_name", "-instance"], name="batchadmin_summary_job"),
                    models.Index(fields=["job_name", "status", "-updated_at"], name="batchadmin_summary_job_latest"),
                    models.Index(fields=["created_at"], name="batchadmin_summary_created"),
                    models.Index(fields=["job_name", "run_id"], name="batchadmin_summary_run_id"),
                    models.Index(
                        condition=models.Q(("corrects__isnull", False)),
                        fields=["corrects"],
                        name="batchadmin_summary_corrects",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Lease",
            fields=[
                ("token", models.UUIDField(default=uuid.uuid4)),
                ("expires_at", models.DateTimeField()),
                ("host", models.TextField()),
                ("machine", models.TextField(help_text="Tells apart reboots and containers of one host name.")),
                ("pid", models.IntegerField(help_text="Empty until a worker takes it.", null=True)),
                ("started", models.FloatField(help_text="Seconds from boot to the start of the process.", null=True)),
                (
                    "queued",
                    models.BooleanField(default=False, help_text="It waits for a worker however long that takes."),
                ),
                (
                    "execution",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="lease",
                        serialize=False,
                        to="batchadmin.jobexecution",
                    ),
                ),
            ],
            options={
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "step",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="checkpoint",
                        serialize=False,
                        to="batchadmin.stepexecution",
                    ),
                ),
                ("kind", models.TextField(help_text="Of the step, as it was defined then.")),
                ("resumed", models.BooleanField(help_text="Whether this carries on from the step's previous attempt.")),
                ("cursor", models.TextField()),
                (
                    "position",
                    models.BigIntegerField(help_text="Records committed since the step last started from zero."),
                ),
                ("total", models.BigIntegerField(help_text="Records in the input, if known.", null=True)),
                ("estimated", models.BooleanField(default=False, help_text="Whether the total is a guess.")),
                ("present_count", models.BigIntegerField(default=0)),
                ("amended_count", models.BigIntegerField(default=0)),
                (
                    "exhausted",
                    models.BooleanField(
                        default=False, help_text="All input is committed, but the step has more to do."
                    ),
                ),
                (
                    "output",
                    models.JSONField(help_text="What is committed of the file that the step writes.", null=True),
                ),
                ("exit_code", models.TextField(help_text="What the step will end with, unless it sets another.")),
            ],
            options={
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="ChildLink",
            fields=[
                (
                    "step",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="child_link",
                        serialize=False,
                        to="batchadmin.stepexecution",
                    ),
                ),
                (
                    "instance",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="parent_links",
                        to="batchadmin.jobinstance",
                    ),
                ),
                (
                    "execution",
                    models.OneToOneField(
                        help_text="Empty unless this step started one.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="parent_link",
                        to="batchadmin.jobexecution",
                    ),
                ),
            ],
            options={
                "db_table": "batchadmin_child_link",
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Failure",
            fields=[
                (
                    "execution",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="failure",
                        serialize=False,
                        to="batchadmin.jobexecution",
                    ),
                ),
                ("error_type", models.TextField()),
                ("message", models.TextField()),
                ("traceback", models.TextField()),
                (
                    "project_frames",
                    models.TextField(help_text="The part of the traceback that is in the job's own code."),
                ),
                (
                    "blame",
                    models.JSONField(
                        help_text="The records at fault, and the options that would set them aside.", null=True
                    ),
                ),
            ],
            options={
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="RunLog",
            fields=[
                (
                    "execution",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="log",
                        serialize=False,
                        to="batchadmin.jobexecution",
                    ),
                ),
                ("lines", models.JSONField()),
            ],
            options={
                "db_table": "batchadmin_run_log",
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Action",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "instance",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="actions",
                        to="batchadmin.jobinstance",
                    ),
                ),
                (
                    "subject",
                    models.TextField(help_text="The job and identity. A refused first launch has no instance."),
                ),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("name", models.CharField(max_length=20)),
                ("actor", models.TextField(help_text="A name, not a link, so that it outlasts the account.")),
                ("channel", models.CharField(max_length=20)),
                ("reason", models.TextField()),
                ("refused", models.BooleanField()),
                ("outcome", models.TextField()),
            ],
            options={
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(fields=["name", "-id"], name="batchadmin_action_name"),
                    models.Index(fields=["actor", "-id"], name="batchadmin_action_actor"),
                    models.Index(fields=["channel", "-id"], name="batchadmin_action_channel"),
                    models.Index(fields=["refused", "-id"], name="batchadmin_action_refused"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Manifest",
            fields=[
                (
                    "instance",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="manifest",
                        serialize=False,
                        to="batchadmin.jobinstance",
                    ),
                ),
                ("job_name", models.CharField(max_length=100)),
                ("manifest_id", models.CharField(max_length=255)),
                ("version", models.TextField(help_text="The supplier's label, or else the digest.")),
                ("record_count", models.BigIntegerField(null=True)),
                ("sha256", models.CharField(max_length=64, verbose_name="SHA-256")),
                ("size", models.BigIntegerField(help_text="Of a file, in bytes.", null=True)),
                ("bound", models.TextField(help_text="Of a queryset, the last key.")),
                ("block_digests", models.BinaryField()),
                ("passage_sums", models.BinaryField()),
                ("file_options", models.JSONField(default=dict)),
                ("layouts", models.JSONField(help_text="The steps that read the records, and how each reads a file.")),
                (
                    "corrects",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="correction",
                        to="batchadmin.manifest",
                    ),
                ),
                (
                    "origin",
                    models.ForeignKey(
                        help_text="The first of its chain.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="batchadmin.manifest",
                    ),
                ),
                (
                    "same_as",
                    models.ForeignKey(
                        help_text="Why it was skipped.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="batchadmin.manifest",
                    ),
                ),
                (
                    "exclusive_sha256",
                    models.CharField(help_text="Settles a race to import the same bytes.", max_length=80, null=True),
                ),
                ("source", models.TextField(help_text="Where the input was last verified.")),
                ("kept", models.TextField(help_text="The copy in the storage, which is read instead.")),
                ("verified_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "changed_sha256",
                    models.CharField(help_text="What the last verification found there instead.", max_length=64),
                ),
            ],
            options={
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "indexes": [models.Index(fields=["sha256"], name="batchadmin_manifest_sha256")],
                "constraints": [
                    models.UniqueConstraint(fields=("job_name", "manifest_id"), name="batchadmin_manifest_id"),
                    models.UniqueConstraint(fields=("job_name", "exclusive_sha256"), name="batchadmin_manifest_bytes"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Reject",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "step",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="rejects",
                        to="batchadmin.stepexecution",
                    ),
                ),
                ("record", models.BigIntegerField()),
                ("line", models.BigIntegerField(null=True)),
                ("key", models.TextField()),
                (
                    "phase",
                    models.CharField(
                        choices=[("read", "Read"), ("process", "Process"), ("write", "Write")], max_length=10
                    ),
                ),
                ("error_type", models.TextField()),
                ("reason", models.TextField()),
                ("text", models.TextField()),
            ],
            options={
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "constraints": [models.UniqueConstraint(fields=("step", "record"), name="batchadmin_reject_once")],
            },
        ),
        migrations.CreateModel(
            name="Amendment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "step",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="amendments",
                        to="batchadmin.stepexecution",
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("amended", "Amended"), ("removed", "Removed"), ("missing", "Missing")], max_length=10
                    ),
                ),
                ("key", models.TextField()),
                ("record", models.BigIntegerField(null=True)),
                ("line", models.BigIntegerField(null=True)),
                ("before", models.TextField(help_text="JSON.")),
                ("after", models.TextField(help_text="JSON, if the row was amended.")),
            ],
            options={
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(fields=["step", "id"], name="batchadmin_amendment_step"),
                    models.Index(fields=["key"], name="batchadmin_amendment_key"),
                ],
            },
        ),
        migrations.CreateModel(
            name="LedgerPage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "step",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="ledger",
                        to="batchadmin.stepexecution",
                    ),
                ),
                ("first_record", models.BigIntegerField()),
                ("key_prefix", models.BinaryField(help_text="What all its keys begin with.", null=True)),
                ("lowest_key", models.BinaryField(null=True)),
                ("highest_key", models.BinaryField(null=True)),
                ("outcomes", models.BinaryField()),
                ("places", models.BinaryField(help_text="The keys and lines.")),
            ],
            options={
                "db_table": "batchadmin_ledger_page",
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "indexes": [models.Index(fields=["key_prefix"], name="batchadmin_ledger_prefix")],
            },
        ),
        migrations.CreateModel(
            name="Intent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("idempotency_key", models.CharField(max_length=32, unique=True)),
                (
                    "instance",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="intents", to="batchadmin.jobinstance"
                    ),
                ),
                (
                    "step",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="intents",
                        to="batchadmin.stepexecution",
                    ),
                ),
                ("record", models.BigIntegerField()),
                ("key", models.TextField()),
                ("text", models.TextField()),
                ("sent", models.TextField(help_text="The item's values when the call began, until it is recorded.")),
                ("sent_sha256", models.CharField(max_length=64)),
                ("repeatable", models.BooleanField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("not done", "Not Done"),
                            ("done", "Done"),
                            ("recorded", "Recorded"),
                        ],
                        max_length=10,
                    ),
                ),
                ("result", models.TextField(default="null")),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(
                        condition=models.Q(("state__in", ["pending", "done"])),
                        fields=["instance"],
                        name="batchadmin_intent_open",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="PartitionLease",
            fields=[
                ("token", models.UUIDField(default=uuid.uuid4)),
                ("expires_at", models.DateTimeField()),
                ("host", models.TextField()),
                ("machine", models.TextField(help_text="Tells apart reboots and containers of one host name.")),
                ("pid", models.IntegerField(help_text="Empty until a worker takes it.", null=True)),
                ("started", models.FloatField(help_text="Seconds from boot to the start of the process.", null=True)),
                (
                    "queued",
                    models.BooleanField(default=False, help_text="It waits for a worker however long that takes."),
                ),
                (
                    "step",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="lease",
                        serialize=False,
                        to="batchadmin.stepexecution",
                    ),
                ),
                ("under", models.BigIntegerField(help_text="The lease of its execution, with which it ends.")),
            ],
            options={
                "db_table": "batchadmin_partition_lease",
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Partition",
            fields=[
                (
                    "step",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="partition",
                        serialize=False,
                        to="batchadmin.stepexecution",
                    ),
                ),
                (
                    "whole",
                    models.ForeignKey(
                        help_text="It has the sums.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="partitions",
                        to="batchadmin.stepexecution",
                    ),
                ),
                (
                    "records_before",
                    models.BigIntegerField(help_text="In pinned input. Others number their own records.", null=True),
                ),
                ("value", models.TextField(help_text="From the job's own list.")),
                ("stop_asked", models.BooleanField(default=False)),
                ("failure", models.JSONField(null=True)),
                ("log", models.JSONField(default=list)),
            ],
            options={
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("incident", models.CharField(max_length=200, unique=True)),
                ("kind", models.CharField(max_length=30)),
                ("job_name", models.CharField(max_length=100)),
                (
                    "instance",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="alerts",
                        to="batchadmin.jobinstance",
                    ),
                ),
                ("subject", models.TextField()),
                ("message", models.TextField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("tries", models.PositiveIntegerField(default=0)),
                (
                    "due_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, help_text="Empty once it has been sent.", null=True
                    ),
                ),
            ],
            options={
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="batchadmin_alert_due"
                    )
                ],
            },
        ),
        migrations.RunPython(name_sequences_as_spring_does, migrations.RunPython.noop),
        migrations.RunPython(index_search_text, migrations.RunPython.noop),
    ]
