"""Alerts, and how far each has got with each channel."""

from django.db import models
from django.utils import timezone

from batchadmin.repository.models.base import RepositoryModel
from batchadmin.repository.models.spring import JobInstance
from batchadmin.teams import MAX_TEAM_LENGTH, NO_TEAM


class Alert(RepositoryModel):
    """Commits with its incident and its deliveries, so that a crash or a server that is down only delays it."""

    incident = models.CharField(max_length=200, unique=True)
    kind = models.CharField(max_length=30)
    job_name = models.CharField(max_length=100)
    team = models.CharField(max_length=MAX_TEAM_LENGTH, default=NO_TEAM)
    instance = models.ForeignKey(JobInstance, models.PROTECT, null=True, related_name="alerts")
    subject = models.TextField()
    message = models.TextField()
    counts = models.JSONField(default=dict, help_text="The instance's records and rejects at the time.")
    at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.subject


class Delivery(RepositoryModel):
    class State(models.TextChoices):
        WAITING = "waiting"
        SENT = "sent"
        UNDELIVERED = "undelivered"
        DISMISSED = "dismissed"

    alert = models.ForeignKey(Alert, models.PROTECT, related_name="deliveries", db_index=False)
    channel = models.TextField(help_text="Its key, which for a webhook has a digest in place of the address.")
    channel_name = models.TextField()
    state = models.CharField(max_length=11, choices=State, default=State.WAITING)
    tries = models.PositiveIntegerField(default=0)
    since = models.DateTimeField(default=timezone.now, help_text="When its day of tries began.")
    due_at = models.DateTimeField(default=timezone.now)
    error = models.TextField(default="", help_text="Why the last try failed.")

    class Meta(RepositoryModel.Meta):
        verbose_name_plural = "deliveries"
        constraints = [models.UniqueConstraint(fields=["alert", "channel"], name="batchadmin_delivery_once")]
        indexes = [models.Index(fields=["state", "due_at"], name="batchadmin_delivery_due")]

    def __str__(self) -> str:
        return f"{self.alert} (to {self.channel_name})"
