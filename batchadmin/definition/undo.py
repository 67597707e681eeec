"""The job that takes an instance back. Being a job, an undo has a lease, a history and a page, and can be restarted."""

from dataclasses import dataclass

from django import forms

from batchadmin.definition.chunk_step import CHUNK_OPTIONS
from batchadmin.definition.job import Job
from batchadmin.definition.steps import Step

INSTANCE = "instance"
ACCEPT_UNCHECKED = "accept_unchecked"


@dataclass(frozen=True, eq=False)
class UndoStep(Step):
    stored_name = "UndoStep"

    @property
    def has_own_code(self) -> bool:
        return False


UNDO_JOB = Job(
    "batchadmin.undo",
    description="Takes back the rows of another instance.",
    identity={INSTANCE: forms.IntegerField(min_value=1)},
    options={
        "chunk_size": CHUNK_OPTIONS["chunk_size"],
        ACCEPT_UNCHECKED: forms.BooleanField(
            required=False, help_text="Removes rows that could not be checked for later edits."
        ),
    },
    steps=[UndoStep("undo")],
)
