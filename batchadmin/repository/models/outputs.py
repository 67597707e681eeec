"""The files that an instance has made, and the drafts of those that it is making."""

from django.db import models
from django.utils import timezone

from batchadmin.repository.models.base import RepositoryModel
from batchadmin.repository.models.spring import JobInstance, StepExecution


class Output(RepositoryModel):
    """A file that a step published or attached. It commits with that work, and outlasts a purge of the steps."""

    MAX_ATTACHED_NAME_LENGTH = 200

    instance = models.ForeignKey(JobInstance, models.PROTECT, related_name="outputs", db_index=False)
    step_name = models.CharField(max_length=100)
    name = models.TextField()
    location = models.TextField(help_text="The path of an export, or an attachment's copy in the storage.")
    size = models.BigIntegerField(help_text="In bytes.")
    sha256 = models.CharField("SHA-256", max_length=64)
    at = models.DateTimeField(default=timezone.now)

    class Meta(RepositoryModel.Meta):
        constraints = [models.UniqueConstraint(fields=["instance", "step_name", "name"], name="batchadmin_output_once")]

    def __str__(self) -> str:
        return self.name


class DraftPiece(RepositoryModel):
    """Some bytes of an export that has yet to be published. It commits with the chunk that wrote them."""

    step = models.ForeignKey(StepExecution, models.PROTECT, related_name="+", db_index=False)
    start = models.BigIntegerField(help_text="The number of the draft's bytes that come before it.")
    data = models.BinaryField(help_text="Compressed with zlib, and then perhaps encrypted.")
    is_encrypted = models.BooleanField()

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_draft_piece"
        constraints = [models.UniqueConstraint(fields=["step", "start"], name="batchadmin_draft_piece_once")]

    def __str__(self) -> str:
        return f"draft of step execution {self.step_id}, from byte {self.start}"
