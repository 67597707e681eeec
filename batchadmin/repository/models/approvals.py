import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django.db import models
from django.utils import timezone

from batchadmin.repository.models.base import RepositoryModel
from batchadmin.repository.models.spring import JobInstance


class ApprovalRequest(RepositoryModel):
    """What a run has stopped to ask a second person, and their answer."""

    FOR_CHANGES = ""  # in place of a step's name

    class Reason(models.TextChoices):
        """Each label completes the sentence "It needs approval to ..."."""

        AMEND = "amend", "amend stored rows"
        REMOVE = "remove", "remove the rows that its input lacks"
        MAX_MISSING = "max_missing", "let more rows be missing than the job allows"
        UNDO = "undo", "take stored rows back"
        ALONE = "alone", "run without its parent, which has come to an approval"
        OPTIONS = "options", "run with other options than its parent's approval covered"

        @classmethod
        def in_words(cls, reasons: Sequence[str]) -> str:
            return " and to ".join(cls(reason).label for reason in reasons)

    class Decision(models.TextChoices):
        APPROVED = "approved"
        DECLINED = "declined"
        NOT_NEEDED = "not needed"  # the step's condition did not hold, for these terms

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
    def is_waiting(self) -> bool:
        return not self.decision

    def has_terms_of(self, other: "ApprovalRequest") -> bool:
        return bool(self.terms == other.terms and self.reasons == other.reasons)

    @property
    def question(self) -> str:
        if self.step != self.FOR_CHANGES:
            return f"Step {self.step} needs approval."
        return f"It needs approval to {self.Reason.in_words(self.reasons)}."
