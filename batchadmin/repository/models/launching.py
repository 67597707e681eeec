"""What operators keep before an instance exists."""

import json
from functools import cached_property
from typing import Any

from django.db import models
from django.utils import timezone

from batchadmin.repository.models.base import RepositoryModel
from batchadmin.teams import MAX_TEAM_LENGTH, NO_TEAM


class SavedLayout(RepositoryModel):
    """The file options that one supplier's files need, under a name."""

    MAX_NAME_LENGTH = 60

    job_name = models.CharField(max_length=100, help_text="The job that reads the file, and not a parent of it.")
    team = models.CharField(max_length=MAX_TEAM_LENGTH, default=NO_TEAM, help_text="Of the launch that saved it.")
    name = models.CharField(max_length=MAX_NAME_LENGTH)
    options = models.JSONField(help_text="As text, by name.")
    headings = models.JSONField(help_text="Of the file from which it was saved.")
    saved_by = models.TextField()
    saved_at = models.DateTimeField(default=timezone.now)

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_saved_layout"
        constraints = [
            models.UniqueConstraint(fields=["job_name", "team", "name"], name="batchadmin_saved_layout_name")
        ]

    def __str__(self) -> str:
        return self.name


class Upload(RepositoryModel):
    """Lets a purge find an upload that was never launched. Other files in that storage may be another site's."""

    copy = models.CharField(max_length=255, primary_key=True, help_text="The source that names it in the storage.")

    def __str__(self) -> str:
        return self.copy


class LaunchCheck(RepositoryModel):
    """A launch form that was sent, and what came of it. It gives the page an address, and is kept for a day."""

    job_name = models.CharField(max_length=100)
    actor = models.TextField(help_text="Only this user can open it.")
    request = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now)
    is_taken = models.BooleanField(default=False, help_text="By a process of its own, because it takes long.")
    activity = models.TextField()
    fraction = models.FloatField(null=True, help_text="How much of that activity is done, if that is known.")
    heard_at = models.DateTimeField(default=timezone.now)
    result_text = models.TextField(help_text="JSON, once it has ended. A JSON column would not keep the order of keys.")

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_launch_check"
        indexes = [models.Index(fields=["created_at"], name="batchadmin_check_created")]

    def __str__(self) -> str:
        return f"check {self.pk} of {self.job_name}"

    @cached_property
    def result(self) -> dict[str, Any] | None:
        return json.loads(self.result_text) if self.result_text else None
