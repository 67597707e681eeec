"""Every legal change of status, with its reason. Each write of a status in this package is checked against it."""

from collections.abc import Mapping
from dataclasses import dataclass

from batchadmin.errors import BatchError
from batchadmin.repository.models import Status

NEW = None  # the row does not exist yet
STARTING = Status.STARTING
STARTED = Status.STARTED
STOPPING = Status.STOPPING
STOPPED = Status.STOPPED
FAILED = Status.FAILED
COMPLETED = Status.COMPLETED
ABANDONED = Status.ABANDONED


class IllegalStatusChange(BatchError):
    """A mistake in batchadmin itself. Whatever an operator may not do is refused earlier, with advice."""


@dataclass(frozen=True)
class StatusChanges:
    subject: str
    reasons: Mapping[tuple[str | None, Status], str]  # by old and new status

    def check(self, old: str | None, new: Status) -> None:
        """Call it before anything is written."""
        if (old, new) not in self.reasons:
            raise IllegalStatusChange(f"{self.subject} cannot go from {old or 'nothing'} to {new}.")

    def leading_to(self, new: Status) -> list[str]:
        """The statuses from which a row may go to this one. An UPDATE of many rows filters by them."""
        return [old for old, target in self.reasons if old is not NEW and target == new]


# An instance's summary has the status of its last execution. So a restart changes the summary from FAILED or STOPPED
# to STARTING, although the old execution stays as it ended.
EXECUTION = StatusChanges(
    "An execution",
    {
        (NEW, STARTING): "The instance was launched.",
        (STARTING, STARTED): "A worker began it.",
        (STARTING, STOPPING): "A stop was asked for before a worker began it.",
        (STARTING, STOPPED): "Ctrl-C came before the worker had recorded its start.",
        (STARTING, FAILED): "No worker could begin it, or recovery found that none had.",
        (STARTED, STOPPING): "A stop was asked for. The worker sees that after its current chunk or task.",
        (STARTED, STOPPED): "A signal, a Stop transition, or the stop of its parent or child ended it.",
        (STARTED, FAILED): "A step failed, recovery found its worker lost, or its parent ended first.",
        (STARTED, COMPLETED): "Its flow reached the end.",
        (STOPPING, STOPPING): "A worker began it after a stop was asked for. The request still stands.",
        (STOPPING, STOPPED): "The worker obeyed, or the execution was withdrawn from the queue.",
        (STOPPING, FAILED): "It failed, or its worker was lost, before it could stop.",
        (STOPPING, COMPLETED): "It finished just after a stop was asked for, so nothing was left to stop.",
        (STOPPED, STARTING): "The instance was restarted, with a new execution.",
        (FAILED, STARTING): "The instance was restarted, with a new execution.",
        (
            STOPPED,
            ABANDONED,
        ): "It or its parent was abandoned, a correction superseded it, or its step was given up.",
        (FAILED, ABANDONED): "It or its parent was abandoned, a correction superseded it, or its step was given up.",
    },
)

# A restart adds a step execution, and leaves the old one as it ended. A step is never STOPPING.
STEP = StatusChanges(
    "A step execution",
    {
        (NEW, STARTED): "The flow reached the step.",
        (NEW, STARTING): "It is a partition, and waits for a worker.",
        (STARTING, STARTED): "A worker took the partition, or it is about to be ended without one.",
        (STARTING, STOPPED): "The execution stopped while the partition was waiting.",
        (STARTING, FAILED): "The execution failed, or was recovered, while the partition was waiting.",
        (STARTING, COMPLETED): "The execution completed after giving up the step that this partition belongs to.",
        (STARTED, COMPLETED): "Its work is committed, or it is a partition left open in an execution that completed.",
        (STARTED, STOPPED): "It stopped between two chunks, or Ctrl-C rolled one back.",
        (STARTED, FAILED): "It raised an error, or recovery found its worker lost.",
        (STARTED, ABANDONED): "It failed, and a transition gave it up so that the flow could go on.",
        (STOPPED, ABANDONED): "The step that contains it was given up.",
        (FAILED, ABANDONED): "The step that contains it was given up.",
        (ABANDONED, ABANDONED): "It is given up together with the steps inside it, or the step around it is too.",
    },
)
