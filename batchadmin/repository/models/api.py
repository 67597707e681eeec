"""What the HTTP API keeps."""

from django.db import models
from django.utils import timezone

from batchadmin.repository.models.base import RepositoryModel
from batchadmin.repository.models.spring import JobInstance


class ApiToken(RepositoryModel):
    MAX_NAME_LENGTH = 100

    sha256 = models.CharField(max_length=64, help_text="Of the token, which is not stored.")
    # Not a foreign key, since a router may keep the users in another database.
    user_pk = models.TextField()
    username = models.TextField()
    name = models.CharField(max_length=MAX_NAME_LENGTH, help_text="What it is for.")
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True, help_text="It is noted about once an hour.")

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_api_token"
        constraints = [models.UniqueConstraint(fields=["sha256"], name="batchadmin_api_token_sha256")]

    def __str__(self) -> str:
        return f"API token {self.pk} of {self.username}"

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        if self.expires_at and self.expires_at <= timezone.now():
            return "expired"
        return "active"


class KeyedRequest(RepositoryModel):
    """A request that had an Idempotency-Key, so that a retry of it can be recognised."""

    MAX_KEY_LENGTH = 200

    actor = models.TextField(help_text="Each user has keys of their own.")
    key = models.CharField(max_length=MAX_KEY_LENGTH)
    sha256 = models.CharField(max_length=64, help_text="Of what it asked for.")
    at = models.DateTimeField(default=timezone.now)
    instance = models.ForeignKey(JobInstance, models.PROTECT, null=True, related_name="+")  # None for a schedule
    attempt = models.IntegerField(null=True, help_text="For an operation, the instance's latest when it first came.")
    outcome = models.TextField(help_text="For an operation, its sentence, once it has been carried out.")
    follow_up_refusal = models.JSONField(null=True, help_text="As in the reply, if the operation had one.")

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_keyed_request"
        constraints = [models.UniqueConstraint(fields=["actor", "key"], name="batchadmin_keyed_request_key")]

    def __str__(self) -> str:
        return self.key
