"""How far each schedule has got, and whether any scheduler is running."""

import uuid

from django.db import models
from django.utils import timezone

from batchadmin.repository.fields import UtcTimestampField
from batchadmin.repository.models.base import RepositoryModel

MAX_SLOT_KEY_LENGTH = 40


class ScheduleState(RepositoryModel):
    """It is made when a scheduler or an operator first meets the schedule. Changes to slots lock it first."""

    job_name = models.CharField(max_length=100, primary_key=True)
    # In UTC even without USE_TZ, since a local time in the hour that the clocks repeat could lose a slot.
    started_at = UtcTimestampField(default=timezone.now, help_text="Earlier slots run only in a backfill.")
    planned_until = UtcTimestampField(default=timezone.now, help_text="The slots up to then have been stored.")
    zone = models.TextField(default="", help_text="The schedule's time zone at that time.")
    adopted_until = models.BigIntegerField(default=0, help_text="The last instance that was looked at for a slot.")
    paused_at = models.DateTimeField(null=True)
    paused_by = models.TextField(default="")
    pause_reason = models.TextField(default="")
    problem = models.TextField(default="", help_text="What is wrong with the schedule itself, or with its folder.")

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_schedule_state"

    def __str__(self) -> str:
        return f"schedule of {self.job_name}"


class Slot(RepositoryModel):
    """A scheduled time that has come due, or that an operator has skipped. Its instance, if any, has its status."""

    class State(models.TextChoices):
        WAITING = "waiting"
        LAUNCHED = "launched"
        LEFT_OUT = "left out"  # by the schedule's own function
        SKIPPED = "skipped"  # by an operator
        PASSED_OVER = "passed over"  # after an outage, for being beyond `catch_up`
        REFUSED = "refused"
        OVERTAKEN = "overtaken"
        GIVEN_UP = "given up"  # its file is no longer looked for

    OPEN = (State.WAITING, State.REFUSED)  # the scheduler may yet launch these
    NEEDING_A_PERSON = (State.PASSED_OVER, State.REFUSED, State.OVERTAKEN, State.GIVEN_UP)

    job_name = models.CharField(max_length=100)
    key = models.CharField(max_length=MAX_SLOT_KEY_LENGTH, help_text="Its date, or its time in UTC.")
    state = models.CharField(max_length=11, choices=State)
    note = models.TextField(default="", help_text="What it waits for, or why it will not run.")
    asked_by = models.TextField(default="", help_text="The person who skipped or backfilled it.")
    opened_at = models.DateTimeField(default=timezone.now, help_text="When it began to wait.")
    is_late = models.BooleanField(default=False, help_text="It could not be launched by its deadline.")
    refused_with = models.CharField(max_length=64, default="", help_text="A digest of what its refused launch had.")

    class Meta(RepositoryModel.Meta):
        constraints = [models.UniqueConstraint(fields=["job_name", "key"], name="batchadmin_slot_once")]
        indexes = [models.Index(fields=["job_name", "state"], name="batchadmin_slot_state")]

    def __str__(self) -> str:
        return f"slot {self.key} of {self.job_name}"


class SchedulerHeartbeat(RepositoryModel):
    """One for each scheduler process. Its times are on the database's clock."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    process = models.TextField()
    seen_at = models.DateTimeField()
    alive_until = models.DateTimeField()

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_scheduler_heartbeat"

    def __str__(self) -> str:
        return self.process
