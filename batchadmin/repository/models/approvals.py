import json
from functools import cached_property
from typing import Any

from django.db import models
from django.utils import timezone

from batchadmin.repository.models.base import RepositoryModel
from batchadmin.repository.models.spring import JobInstance


class ApprovalRequest(RepositoryModel):
    """What a run has stopped to ask a second person, and their answer."""

    class Decision(models.TextChoices):
        APPROVED = "approved"
        DECLINED = "declined"

    instance = models.ForeignKey(JobInstance, models.PROTECT, related_name="approval_requests")
    top = models.ForeignKey(
        JobInstance, models.PROTECT, related_name="+", help_text="Itself, or the parent that ran it."
    )
    step = models.TextField(help_text="Empty if it asks for leave to change stored rows.")
    reasons = models.JSONField(help_text="Which changes it asks leave for.")
    terms = models.JSONField(help_text="The parameters, and the digests of the inputs, for which the answer holds.")
    shown_text = models.TextField(help_text="The figures, as JSON. A JSON column would not keep the order of keys.")
    fingerprint = models.CharField(max_length=64, help_text="Of those figures.")
    asked_at = models.DateTimeField(default=timezone.now)
    decision = models.CharField(max_length=10, choices=Decision, default="")
    decided_by = models.TextField(default="")
    decided_at = models.DateTimeField(null=True)
    is_used = models.BooleanField(default=False, help_text="Whether a run has gone on because of it.")

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_approval_request"
        indexes = [models.Index(fields=["top"], condition=models.Q(decision=""), name="batchadmin_approval_open")]

    def __str__(self) -> str:
        return f"approval request {self.pk}"

    @cached_property
    def shown(self) -> dict[str, Any]:
        return dict(json.loads(self.shown_text or "{}"))

    @property
    def question(self) -> str:
        if self.step:
            return f"Step {self.step} needs approval."
        return f"It needs approval to {' and to '.join(self.reasons)}."
