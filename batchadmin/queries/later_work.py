"""What has become of a waiting parent's children since its own last attempt, which can outdate its error."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from batchadmin.repository import instances, relatives, step_history
from batchadmin.repository.models import InstanceSummary, Status
from batchadmin.repository.models.spring import RESUMABLE, RUNNING
from batchadmin.repository.read_once import reading_once
from batchadmin.repository.step_history import StepHistory

_WHAT_BECAME: dict[str, str] = {
    Status.COMPLETED: "has since completed",
    Status.FAILED: "has since been restarted, and has failed",
    Status.STOPPED: "has since been restarted, and was stopped",
    Status.ABANDONED: "has since been abandoned",
}


@dataclass(frozen=True)
class FailedChild:
    summary: InstanceSummary
    path: list[str]  # the JobSteps that lead down to it


@dataclass(frozen=True)
class LaterWork:
    children: list[InstanceSummary]  # at any depth, those that have moved on without the parent
    outdated_steps: list[int]  # the parent's step executions that waited for those children
    failed: FailedChild | None  # the one whose failure holds the parent up now

    @property
    def is_running(self) -> bool:
        return any(child.status in RUNNING for child in self.children)

    @property
    def in_words(self) -> str:
        return " ".join(f"Its child {child} {_what_became_of(child)}." for child in self.children)

    @property
    def error(self) -> str:
        """For a list, in place of the parent's own."""
        return f"{self.failed.summary.job_name}: {self.failed.summary.error}" if self.failed else self.in_words


def _what_became_of(child: InstanceSummary) -> str:
    if child.superseded_by_id:
        return "has since been superseded by a correction"
    return _WHAT_BECAME.get(child.status, "has since been restarted")


@reading_once()
def later_work(summaries: Sequence[InstanceSummary]) -> dict[int, LaterWork]:
    """The later work of each instance that has any, by id. It is rare, so steps are read only for likely parents."""
    waiting = [each for each in summaries if each.status in RESUMABLE]
    below = _ever_below([each.pk for each in waiting])
    children = instances.get_many(set().union(*below.values()))
    parents = [each for each in waiting if any(_has_moved_on(children[child], each) for child in below[each.pk])]
    step_history.histories({each for parent in parents for each in (parent.pk, *below[parent.pk])})  # in one query
    return {parent.pk: found for parent in parents if (found := _later_work_of(parent))}


def _ever_below(instance_ids: Collection[int]) -> dict[int, set[int]]:
    if not instance_ids:
        return {}
    children = relatives.child_ids(instance_ids)
    deeper = _ever_below({child for found in children.values() for child in found})
    return {parent: set(found).union(*(deeper[child] for child in found)) for parent, found in children.items()}


def _has_moved_on(child: InstanceSummary, parent: InstanceSummary) -> bool:
    """Whether the child was abandoned, or ran after the parent's last attempt. A lease's id is an execution's id."""
    return child.lease_id > parent.last_execution_id or child.status == Status.ABANDONED


def _later_work_of(parent: InstanceSummary) -> LaterWork | None:
    children = []
    outdated_steps = []
    for past, child in _waited_for(parent):
        moved = list(_moved_on(child, parent))
        children += moved
        if moved:
            outdated_steps.append(past.last.pk)
    return LaterWork(children, outdated_steps, _failed_below(parent)) if children else None


def _waited_for(parent: InstanceSummary) -> Iterator[tuple[StepHistory, InstanceSummary]]:
    for past in step_history.history(parent.pk).values():
        if past.child and past.is_unfinished:
            yield past, instances.get(past.child)


def _moved_on(child: InstanceSummary, parent: InstanceSummary) -> Iterator[InstanceSummary]:
    """Yields the child if it has moved on, and otherwise those of its descendants that have."""
    if _has_moved_on(child, parent):
        yield child
        return
    for _, grandchild in _waited_for(child):
        yield from _moved_on(grandchild, parent)


def _failed_below(parent: InstanceSummary) -> FailedChild | None:
    for past, child in _waited_for(parent):
        step = past.last.step_name
        later = _later_work_of(child) if child.status in RESUMABLE else None
        if later and later.failed:
            return FailedChild(later.failed.summary, [step, *later.failed.path])
        if not later and child.status == Status.FAILED:
            return FailedChild(child, [step])
    return None
