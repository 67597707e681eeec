"""An instance's input, and what became of its records."""

from typing import Any

from django.db import models
from django.utils import timezone

from batchadmin.definition.parameters import shown_source
from batchadmin.repository.models.base import RepositoryModel
from batchadmin.repository.models.spring import JobInstance, StepExecution

_INFERRED_OPTIONS = ("encoding", "date_order", "decimal_mark", "sheet")


class Manifest(RepositoryModel):
    MAX_ID_LENGTH = 255

    instance = models.OneToOneField(JobInstance, models.PROTECT, primary_key=True, related_name="manifest")
    job_name = models.CharField(max_length=100)
    manifest_id = models.CharField(max_length=MAX_ID_LENGTH)
    version = models.TextField(help_text="The supplier's label, or else the digest.")
    record_count = models.BigIntegerField(null=True)
    sha256 = models.CharField("SHA-256", max_length=64)
    size = models.BigIntegerField(null=True, help_text="Of a file, in bytes.")
    bound = models.TextField(help_text="Of a queryset, the last key.")
    block_digests = models.BinaryField()
    passage_sums = models.BinaryField()
    file_options = models.JSONField(default=dict)
    layouts = models.JSONField(help_text="The steps that read the records, and how each reads a file.")
    corrects = models.OneToOneField("self", models.PROTECT, null=True, related_name="correction")
    origin = models.ForeignKey("self", models.PROTECT, null=True, related_name="+", help_text="The first of its chain.")
    mends = models.ForeignKey("self", models.PROTECT, null=True, related_name="+", help_text="Whose rejects it holds.")
    mended_records = models.BinaryField(null=True, help_text="The number that each of its records has there.")
    same_as = models.ForeignKey("self", models.PROTECT, null=True, related_name="+", help_text="Why it was skipped.")
    exclusive_sha256 = models.CharField(max_length=80, null=True, help_text="Settles a race to import the same bytes.")
    source = models.TextField(help_text="Where the input was last verified.")
    remote_version = models.TextField(null=True, help_text="The size, time and ETag of a remote file with these bytes.")
    kept = models.TextField(help_text="The copy in the storage, which is read instead.")
    verified_at = models.DateTimeField(default=timezone.now)
    changed_sha256 = models.CharField(max_length=64, help_text="What the last verification found there instead.")
    selects_shared_rows = models.BooleanField(default=True, help_text="False if the first release pinned it.")

    class Meta(RepositoryModel.Meta):
        constraints = [
            models.UniqueConstraint(fields=["job_name", "manifest_id"], name="batchadmin_manifest_id"),
            models.UniqueConstraint(fields=["job_name", "exclusive_sha256"], name="batchadmin_manifest_bytes"),
        ]
        indexes = [models.Index(fields=["sha256"], name="batchadmin_manifest_sha256")]

    def __str__(self) -> str:
        return self.manifest_id

    @property
    def is_file(self) -> bool:
        return self.size is not None

    @property
    def corrected(self) -> "Manifest | None":
        """The input that it takes the place of. Mended rejects may stand between the two in their chain."""
        if self.mends_id or self.corrects is None:
            return None
        return self.corrects.mends or self.corrects

    @property
    def shown_source(self) -> str:
        return shown_source(self.source)

    def count_in(self, step: str) -> int | None:
        """Steps that read different record types have different counts."""
        count: int | None = self.layouts.get(step, {}).get("count", self.record_count)
        return count

    @property
    def reading(self) -> dict[str, str]:
        """The file options that were given, or that were inferred from the file."""
        options: dict[str, str] = {}
        for layout in self.layouts.values():
            options |= {name: layout[name] for name in _INFERRED_OPTIONS if layout.get(name)}
            options |= {name: value for name, value in layout.get("given", {}).items() if name not in options}
        return options

    @property
    def left_out(self) -> list[dict[str, Any]]:
        """For each kind of row that is not a record: how many there are, and the first few with their text."""
        kinds = {}
        for layout in reversed(self.layouts.values()):
            for kind, lines in layout.get("left_out", {}).items():
                examples = [each for each in layout["left_out_examples"] if each["kind"] == kind]
                rows = [{"line": each["line"], "text": " | ".join(each["cells"])} for each in examples]
                kinds[kind] = {"kind": kind, "count": len(lines), "rows": rows}
        return sorted(kinds.values(), key=lambda each: each["rows"][0]["line"])

    @property
    def unused_columns(self) -> list[str]:
        """The file's columns that no step reads."""
        unused = [layout.get("unused_columns", []) for layout in self.layouts.values()]
        by_every_step = set.intersection(*map(set, unused)) if unused else set()
        return [name for name in next(iter(unused), []) if name in by_every_step]

    @property
    def controls(self) -> list[dict[str, str]]:
        """The counts and sums that the file's rows were found to agree with."""
        found = [control for layout in self.layouts.values() for control in layout.get("controls", ())]
        return [control for at, control in enumerate(found) if control not in found[:at]]


class Reject(RepositoryModel):
    class Phase(models.TextChoices):
        READ = "read"
        PROCESS = "process"
        WRITE = "write"

    step = models.ForeignKey(StepExecution, models.PROTECT, related_name="rejects", db_index=False)
    record = models.BigIntegerField()
    line = models.BigIntegerField(null=True)
    key = models.TextField()
    phase = models.CharField(max_length=10, choices=Phase)
    error_type = models.TextField()
    reason = models.TextField()
    text = models.TextField()

    class Meta(RepositoryModel.Meta):
        constraints = [models.UniqueConstraint(fields=["step", "record"], name="batchadmin_reject_once")]

    def __str__(self) -> str:
        return f"record {self.record:,}" + (f" (line {self.line:,})" if self.line else "")


class Amendment(RepositoryModel):
    """What a load, a correction, a sync or an undo did about a row that was stored already."""

    class Kind(models.TextChoices):
        AMENDED = "amended"
        REMOVED = "removed"
        MISSING = "missing"  # a correction lacks it, and it stays
        RELEASED = "released"  # a correction lacks it, and it stays only as another manifest's row
        MARKED = "marked"  # by a sync that lacks it
        UNMARKED = "unmarked"  # by a sync that has it again
        RESTORED = "restored"  # by an undo

    CHANGING_A_ROW = (Kind.AMENDED, Kind.REMOVED, Kind.MARKED, Kind.UNMARKED)
    GIVING_UP = (Kind.REMOVED, Kind.RELEASED)  # after these, the row is no longer one of the chain's

    step = models.ForeignKey(StepExecution, models.PROTECT, related_name="amendments", db_index=False)
    kind = models.CharField(max_length=10, choices=Kind)
    key = models.TextField()
    record = models.BigIntegerField(null=True)
    line = models.BigIntegerField(null=True)
    before = models.TextField(help_text="JSON, if there was a row.")
    after = models.TextField(help_text="JSON, if the row has new values.")
    table = models.TextField(null=True, help_text="For an undo, which may change several.")

    class Meta(RepositoryModel.Meta):
        indexes = [
            models.Index(fields=["step", "id"], name="batchadmin_amendment_step"),
            models.Index(fields=["key"], name="batchadmin_amendment_key"),
        ]

    def __str__(self) -> str:
        return f"{self.key} ({self.kind})"


class SyncMark(RepositoryModel):
    """Says that a sync marked this row, and no person. It outlasts the history, since the row can always come back."""

    table = models.CharField(max_length=200)
    digest = models.CharField(max_length=64, help_text="Of the key and the names of the marked fields.")
    key = models.TextField()
    primary_key = models.TextField(help_text="A row that has since been made anew does not have the mark.")
    before = models.TextField(help_text="JSON of the marked fields.")
    after = models.TextField(help_text="JSON of the marked fields.")

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_sync_mark"
        constraints = [models.UniqueConstraint(fields=["table", "digest"], name="batchadmin_sync_mark_once")]

    def __str__(self) -> str:
        return f"mark of {self.key} in {self.table}"


class Export(RepositoryModel):
    """A file that a job has written. No purge removes it, since the file can be imported again at any time."""

    instance = models.ForeignKey(JobInstance, models.PROTECT, related_name="exports")
    sha256 = models.CharField("SHA-256", max_length=64)
    escapes_formulas = models.BooleanField(help_text="Whether its text has the escape that a reader can reverse.")

    class Meta(RepositoryModel.Meta):
        indexes = [models.Index(fields=["sha256"], name="batchadmin_export_sha256")]

    def __str__(self) -> str:
        return f"export {self.sha256[:12]}"


class LedgerPage(RepositoryModel):
    """The key, line and outcome of each record of one chunk."""

    step = models.ForeignKey(StepExecution, models.PROTECT, related_name="ledger")
    first_record = models.BigIntegerField()
    key_prefix = models.BinaryField(null=True, help_text="What all its keys begin with.")
    lowest_key = models.BinaryField(null=True)
    highest_key = models.BinaryField(null=True)
    outcomes = models.BinaryField()
    places = models.BinaryField(help_text="The keys and lines.")

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_ledger_page"
        indexes = [models.Index(fields=["key_prefix"], name="batchadmin_ledger_prefix")]

    def __str__(self) -> str:
        return f"records from {self.first_record:,} of step execution {self.step_id}"


class Intent(RepositoryModel):
    """One record's call to another system. A chain of corrections shares it."""

    class State(models.TextChoices):
        PENDING = "pending"
        NOT_DONE = "not done"
        DONE = "done"
        RECORDED = "recorded"

    idempotency_key = models.CharField(max_length=32, unique=True)
    instance = models.ForeignKey(JobInstance, models.PROTECT, related_name="intents")
    step = models.ForeignKey(StepExecution, models.PROTECT, related_name="intents")
    record = models.BigIntegerField()
    key = models.TextField()
    text = models.TextField()
    sent = models.TextField(help_text="The item's values when the call began, until it is recorded.")
    sent_sha256 = models.CharField(max_length=64)
    repeatable = models.BooleanField()
    state = models.CharField(max_length=10, choices=State)
    result = models.TextField(default="null")
    at = models.DateTimeField(default=timezone.now)

    class Meta(RepositoryModel.Meta):
        indexes = [
            models.Index(
                fields=["instance"], condition=models.Q(state__in=["pending", "done"]), name="batchadmin_intent_open"
            )
        ]

    def __str__(self) -> str:
        return f"call for {self.key}"
