"""What Spring Batch's tables lack."""

import uuid

from django.db import models
from django.db.models.functions import Concat, Left, StrIndex
from django.utils import timezone

from batchadmin.repository.models.base import RepositoryModel
from batchadmin.repository.models.schedules import MAX_SLOT_KEY_LENGTH
from batchadmin.repository.models.spring import JobExecution, JobInstance, Status, StepExecution
from batchadmin.teams import MAX_TEAM_LENGTH, NO_TEAM


class InstanceSummary(RepositoryModel):
    """An instance's latest state. Launch rules and lists read it, and state changes lock it first."""

    instance = models.OneToOneField(JobInstance, models.PROTECT, primary_key=True, related_name="summary")
    job_name = models.CharField(max_length=100)
    team = models.CharField(max_length=MAX_TEAM_LENGTH, default=NO_TEAM, help_text="Its job's, or its parent's.")
    label = models.TextField(help_text="The identifying parameters.")
    run_id = models.BigIntegerField(null=True)
    slot = models.CharField(max_length=MAX_SLOT_KEY_LENGTH, null=True, help_text="Its key, if its job has a schedule.")
    fills_slot = models.BooleanField(
        null=True, help_text="Whether it is that slot's work, and not other work that day."
    )
    status = models.CharField(max_length=10, choices=Status)
    attempts = models.PositiveIntegerField()
    last_execution = models.OneToOneField(JobExecution, models.PROTECT, related_name="+")
    step_names = models.JSONField(help_text="The job's steps at the last attempt.")
    lease_id = models.BigIntegerField(help_text="The last execution, or that of the top parent which ran it.")
    pauses_taken = models.JSONField(default=list, help_text="The Stop transitions that a restart goes past.")
    corrects = models.TextField(null=True, help_text="The manifest that it, or a child, was launched to correct.")
    replaces = models.ForeignKey(JobInstance, models.PROTECT, null=True, related_name="+", help_text="As a correction.")
    amend = models.BooleanField(default=False)
    missing = models.CharField(max_length=10, default="", help_text="What to do with rows that its input lacks.")
    undo = models.ForeignKey(JobInstance, models.PROTECT, null=True, related_name="+", help_text="Once it has begun.")
    is_undone = models.BooleanField(default=False, help_text="Whether that undo has completed.")
    accepted_changes = models.JSONField(null=True, help_text="Changes to its job, or a child's, that were accepted.")
    given_files = models.JSONField(null=True, help_text="By parameter, the digests of files that it does not pin.")
    superseded_by = models.ForeignKey(JobInstance, models.PROTECT, null=True, related_name="+")
    error = models.TextField()
    turn = models.CharField(max_length=100, null=True, unique=True, help_text="A serial job's name, while it runs.")
    interrupted = models.BooleanField(default=False, help_text="By SIGTERM or a lost worker, and by no person.")
    resumes = models.PositiveIntegerField(default=0, help_text="Unattended restarts since a person last launched it.")
    records = models.BigIntegerField(default=0, help_text="The most that one step, or a child's, has read.")
    has_worked = models.BooleanField(default=False, help_text="Whether records or a task have been committed.")
    rejected = models.BigIntegerField(default=0, help_text="With its children's.")
    seconds = models.FloatField(default=0, help_text="Of work, over all attempts.")
    purged = models.JSONField(default=list, help_text="The kinds of detail that a purge has begun to remove.")
    purge_ended = models.BooleanField(default=False, help_text="No later purge has anything left to remove.")
    kept_facts = models.JSONField(null=True, help_text="What an undo needs to know of the history that was purged.")
    search_text = models.TextField(help_text="Its ids, parameters, digest and errors, folded for searching.")
    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField()

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_instance_summary"
        verbose_name_plural = "instance summaries"
        indexes = [
            models.Index(fields=["status", "-instance"], name="batchadmin_summary_status"),
            models.Index(fields=["status", "-updated_at"], name="batchadmin_summary_latest"),
            models.Index(fields=["job_name", "-instance"], name="batchadmin_summary_job"),
            models.Index(fields=["job_name", "status", "-instance"], name="batchadmin_summary_job_status"),
            models.Index(fields=["job_name", "status", "-updated_at"], name="batchadmin_summary_job_latest"),
            models.Index(fields=["team", "-instance"], name="batchadmin_summary_team"),
            models.Index(fields=["team", "status", "-instance"], name="batchadmin_summary_team_status"),
            models.Index(fields=["team", "status", "-updated_at"], name="batchadmin_summary_team_latest"),
            models.Index(fields=["team", "job_name", "-instance"], name="batchadmin_summary_team_job"),
            models.Index(fields=["created_at"], name="batchadmin_summary_created"),
            models.Index(fields=["job_name", "run_id"], name="batchadmin_summary_run_id"),
            models.Index(
                fields=["job_name", "slot"], condition=models.Q(slot__isnull=False), name="batchadmin_summary_slot"
            ),
            models.Index(
                fields=["corrects"], condition=models.Q(corrects__isnull=False), name="batchadmin_summary_corrects"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.job_name} {self.label}".strip()


class BaseLease(RepositoryModel):
    """A worker's ownership of some work. Once it is deleted, that worker can commit nothing more."""

    token = models.UUIDField(default=uuid.uuid4)
    expires_at = models.DateTimeField()
    host = models.TextField()
    machine = models.TextField(help_text="Tells apart reboots and containers of one host name.")
    pid = models.IntegerField(null=True, help_text="Empty until a worker takes it.")
    started = models.FloatField(null=True, help_text="Seconds from boot to the start of the process.")
    queued = models.BooleanField(default=False, help_text="It waits for a worker however long that takes.")

    class Meta(RepositoryModel.Meta):
        abstract = True


class Lease(BaseLease):
    """Exists while an execution runs, and covers its children."""

    execution = models.OneToOneField(JobExecution, models.PROTECT, primary_key=True, related_name="lease")
    expires_at = models.DateTimeField(  # type: ignore[assignment]
        null=True, help_text="Empty until the transaction that enqueued it is known to have committed."
    )

    def __str__(self) -> str:
        return f"lease of execution {self.pk}"


class PartitionLease(BaseLease):
    step = models.OneToOneField(StepExecution, models.PROTECT, primary_key=True, related_name="lease")
    under = models.BigIntegerField(help_text="The lease of its execution, with which it ends.")

    class Meta(BaseLease.Meta):
        db_table = "batchadmin_partition_lease"

    def __str__(self) -> str:
        return f"lease of step execution {self.pk}"


class Partition(RepositoryModel):
    """One attempt at a share of a step's input. Its checkpoint's cursor begins where the share does."""

    step = models.OneToOneField(StepExecution, models.PROTECT, primary_key=True, related_name="partition")
    whole = models.ForeignKey(StepExecution, models.PROTECT, related_name="partitions", help_text="It has the sums.")
    records_before = models.BigIntegerField(null=True, help_text="In pinned input. Others number their own records.")
    value = models.TextField(help_text="From the job's own list.")
    stop_asked = models.BooleanField(default=False)
    failure = models.JSONField(null=True)
    log = models.JSONField(default=list)

    def __str__(self) -> str:
        return f"partition of step execution {self.whole_id}"


class Checkpoint(RepositoryModel):
    """Where a step resumes, and the counters that Spring Batch's step table has no column for."""

    step = models.OneToOneField(StepExecution, models.PROTECT, primary_key=True, related_name="checkpoint")
    kind = models.TextField(help_text="Of the step, as it was defined then.")
    definition = models.JSONField(null=True, help_text="The tables and keys that its cursor and counts refer to.")
    unaccepted_changes = models.JSONField(null=True, help_text="To the definition, which kept the step from resuming.")
    reruns = models.BooleanField(null=True, help_text="Whether the step had allow_start_if_complete.")
    resumed = models.BooleanField(help_text="Whether this carries on from the step's previous attempt.")
    cursor = models.TextField()
    position = models.BigIntegerField(help_text="Records committed since the step last started from zero.")
    total = models.BigIntegerField(null=True, help_text="Records in the input, if known.")
    estimated = models.BooleanField(default=False, help_text="Whether the total is a guess.")
    present_count = models.BigIntegerField(default=0)
    amended_count = models.BigIntegerField(default=0)
    exhausted = models.BooleanField(default=False, help_text="All input is committed, but the step has more to do.")
    output = models.JSONField(null=True, help_text="What is committed of the file that the step writes.")
    exit_code = models.TextField(help_text="What the step will end with, unless it sets another.")
    table_count = models.JSONField(null=True, help_text="What `batch report` last found in the writer's table.")
    wrote_elsewhere = models.BooleanField(null=True, help_text="Whether the job's code wrote more than the records.")
    table_lock = models.JSONField(null=True, help_text="The table that the step is using, and whether it may share it.")

    def __str__(self) -> str:
        return f"checkpoint of step execution {self.pk}"


class Preparation(RepositoryModel):
    """It exists once a correction or a sync has dealt with the stored rows, so that only its records are left."""

    step = models.OneToOneField(StepExecution, models.PROTECT, primary_key=True, related_name="+")
    unchanged = models.BinaryField(help_text="A bit for each record: whether it equals an earlier row that has no key.")

    def __str__(self) -> str:
        return f"preparation of step execution {self.pk}"


class JobContextVersion(RepositoryModel):
    """The job context as a step last left it. It exists only while a job with a Split runs above READ COMMITTED."""

    step = models.OneToOneField(StepExecution, models.PROTECT, primary_key=True, related_name="+")
    execution = models.ForeignKey(JobExecution, models.PROTECT, related_name="+")
    number = models.BigIntegerField(help_text="The highest of an execution is its context.")
    text = models.TextField()

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_job_context_version"

    def __str__(self) -> str:
        return f"version {self.number} of the context of execution {self.execution_id}"


class ExecutionRelease(RepositoryModel):
    """The code that ran an execution."""

    execution = models.OneToOneField(JobExecution, models.PROTECT, primary_key=True, related_name="release")
    name = models.TextField()

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_execution_release"

    def __str__(self) -> str:
        return self.name


class ChildLink(RepositoryModel):
    """Commits with the child's execution, so that a restart of the parent finds the same child."""

    step = models.OneToOneField(StepExecution, models.PROTECT, primary_key=True, related_name="child_link")
    instance = models.ForeignKey(JobInstance, models.PROTECT, related_name="parent_links")
    execution = models.OneToOneField(
        JobExecution,
        models.PROTECT,
        null=True,
        related_name="parent_link",
        help_text="Empty unless this step started one.",
    )

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_child_link"

    def __str__(self) -> str:
        return f"link from step execution {self.pk} to instance {self.instance_id}"


class Failure(RepositoryModel):
    """An execution's whole error. Its exit message has room for only the start."""

    execution = models.OneToOneField(JobExecution, models.PROTECT, primary_key=True, related_name="failure")
    error_type = models.TextField()
    message = models.TextField()
    with_flags = models.TextField(default="", help_text="The message for the command line, if that has more to say.")
    traceback = models.TextField()
    project_frames = models.TextField(help_text="The part of the traceback that is in the job's own code.")
    blame = models.JSONField(null=True, help_text="The records at fault, and the options that would set them aside.")
    failed_step_id = models.BigIntegerField(null=True, help_text="The step execution in which the error arose.")
    doubtful_instance_id = models.BigIntegerField(null=True, help_text="Whose call had an unknown outcome.")

    def __str__(self) -> str:
        return f"{self.error_type}: {self.message}"


class RunLog(RepositoryModel):
    execution = models.OneToOneField(JobExecution, models.PROTECT, primary_key=True, related_name="log")
    lines = models.JSONField()

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_run_log"

    def __str__(self) -> str:
        return f"log of execution {self.pk}"


# A subject begins with its job's name, which has no space, even if the action has no instance.
JOB_OF_ACTION = Left(
    "subject", StrIndex(Concat("subject", models.Value(" "), output_field=models.TextField()), models.Value(" ")) - 1
)


class Action(RepositoryModel):
    """The log of who asked for what. Rows are only ever added."""

    instance = models.ForeignKey(JobInstance, models.PROTECT, null=True, related_name="actions")
    subject = models.TextField(help_text="The job and identity. A refused first launch has no instance.")
    team = models.CharField(max_length=MAX_TEAM_LENGTH, default=NO_TEAM, help_text="Whose members can read it.")
    at = models.DateTimeField(default=timezone.now)
    name = models.CharField(max_length=20)
    actor = models.TextField(help_text="A name, not a link, so that it outlasts the account.")
    channel = models.CharField(max_length=20)
    reason = models.TextField()
    refused = models.BooleanField()
    outcome = models.TextField()

    class Meta(RepositoryModel.Meta):
        indexes = [
            *(
                models.Index(fields=[name, "-id"], name=f"batchadmin_action_{name}")
                for name in ("name", "actor", "channel", "refused", "team")
            ),
            models.Index(fields=["at"], name="batchadmin_action_at"),
            models.Index(JOB_OF_ACTION, models.F("id").desc(), name="batchadmin_action_job"),
            # Two values can each be common, and yet never occur together.
            *(
                models.Index(fields=[one, other, "-id"], name=f"batchadmin_act_{one}_{other}")
                for one, other in (("name", "actor"), ("name", "channel"), ("channel", "actor"))
            ),
            *(
                models.Index(JOB_OF_ACTION, other, models.F("id").desc(), name=f"batchadmin_act_job_{other}")
                for other in ("name", "actor", "channel")
            ),
            *(
                models.Index(fields=["team", other, "-id"], name=f"batchadmin_act_team_{other}")
                for other in ("name", "actor", "channel")
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} by {self.actor}"
