"""Children that were corrected or undone without their parent, and the parent's steps that are now out of date."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from batchadmin.definition.registry import find_job
from batchadmin.reconciliation.instance_tree import InstanceTree
from batchadmin.repository import step_history
from batchadmin.repository.models import InstanceSummary, Status
from batchadmin.repository.models.spring import FINISHED


@dataclass(frozen=True)
class CorrectedChild:
    path: list[str]  # the parent's step, then that of each child on the way down
    child: InstanceSummary
    correction: InstanceSummary
    out_of_date: list[str]  # steps of the parent

    @property
    def step(self) -> str:
        return self.path[0]

    def as_data(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "instance": self.child.pk,
            "correction": self.correction.pk,
            "status": self.correction.status,
        }


@dataclass(frozen=True)
class UndoneChild:
    step: str
    undone: InstanceSummary  # the child, or a correction of it; its undo may still be unfinished
    is_correction: bool
    out_of_date: list[str]  # steps of the parent

    def as_data(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "instance": self.undone.pk,
            "undo": self.undone.undo_id,
            "is_undone": self.undone.is_undone,
        }


def corrected_children(tree: InstanceTree, parent: InstanceSummary) -> list[CorrectedChild]:
    """The corrected children at any depth. The caller checks whether the parent has been corrected too."""
    history = tree.histories[parent.pk]
    found = []
    for name, past in history.items():
        if not past.child:
            continue
        child = tree.summaries[past.child]
        correction = tree.standing_correction(child.pk)
        inside = [CorrectedChild([], child, correction, [])] if correction else []
        current = correction or child
        inside += corrected_children(tree.containing(current.pk), current)
        for each in inside:
            out_of_date = [name] if each.out_of_date else []
            for later in _steps_after(parent, name):
                if later in history and _is_older(tree, history[later], each.correction):
                    out_of_date.append(later)
            found.append(replace(each, path=[name, *each.path], out_of_date=out_of_date))
    return found


def undone_children(tree: InstanceTree, parent: InstanceSummary) -> list[UndoneChild]:
    """The undone children at any depth. An undone correction is listed only if a step used its rows."""
    found = _undone_below(tree, parent)
    return [each for each in found if each.out_of_date or not each.is_correction]


def _undone_below(tree: InstanceTree, parent: InstanceSummary) -> list[UndoneChild]:
    history = tree.histories[parent.pk]
    found = []
    for name, past in history.items():
        if not past.child:
            continue
        child = tree.summaries[past.child]
        current = tree.standing_correction(child.pk) or child
        inside = [
            UndoneChild(name, each, is_correction=True, out_of_date=[]) for each in _undone_corrections(tree, child.pk)
        ]
        if not current.undo_id:
            inside += _undone_below(tree.containing(current.pk), current)
        elif current is child:
            inside.append(UndoneChild(name, child, is_correction=False, out_of_date=[]))
        for each in inside:
            out_of_date = [name] if each.out_of_date else []
            for later in _steps_after(parent, name):
                if later in history and _may_have_used(tree, history[later], each.undone):
                    out_of_date.append(later)
            found.append(replace(each, step=name, out_of_date=out_of_date))
    return found


def _undone_corrections(tree: InstanceTree, instance_id: int) -> list[InstanceSummary]:
    chain = [each.instance.summary for each in tree.chain(instance_id)]
    return [each for each in chain if each.pk > instance_id and each.undo_id]


def _steps_after(parent: InstanceSummary, step: str) -> list[str]:
    """The later steps, except those that handle a failure, since they make nothing from the child's rows."""
    job = find_job(parent.job_name)
    names = [node.step.name for node in job.flow.walk(handlers=False)] if job else []
    if step not in names:  # the job has changed since
        names = parent.step_names
    if step not in names:
        return []
    return names[names.index(step) + 1 :]


def _is_older(tree: InstanceTree, past: step_history.StepHistory, correction: InstanceSummary) -> bool:
    """Whether the step has done work that cannot have seen all of the correction."""
    if not past.has_work:
        return False
    return correction.status not in FINISHED or _last_work(tree, past).began < correction.updated_at


def _may_have_used(tree: InstanceTree, past: step_history.StepHistory, undone: InstanceSummary) -> bool:
    """Whether the step did work while rows of that instance were stored."""
    if not past.has_work:
        return False
    work = _last_work(tree, past)
    began_after_undo = undone.is_undone and work.began > undone.updated_at
    return work.ended > undone.created_at and not began_after_undo


class _Period(NamedTuple):
    began: datetime
    ended: datetime


def _last_work(tree: InstanceTree, past: step_history.StepHistory) -> _Period:
    """When the step last did its work. For a JobStep, a completed correction of its child counts as that work."""
    redone = tree.standing_correction(past.child) if past.child else None
    if redone and redone.status == Status.COMPLETED:
        return _Period(redone.created_at, redone.updated_at)
    return _Period(past.first.create_time, past.last.last_updated or past.last.create_time)
