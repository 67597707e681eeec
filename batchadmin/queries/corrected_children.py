"""Children that were corrected or undone without their parent, and the parent's steps that are now out of date."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from batchadmin.definition.registry import get_job
from batchadmin.errors import NoSuchJob
from batchadmin.repository import instances, manifests, steps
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


def corrected_children(parent: InstanceSummary, history: Mapping[str, steps.StepHistory]) -> list[CorrectedChild]:
    """At any depth. Whether the parent has been corrected too is for the caller to ask."""
    found = []
    for name, past in history.items():
        if not past.child:
            continue
        child = instances.get(past.child)
        correction = instances.standing_correction(child.pk)
        inside = [CorrectedChild([], child, correction, [])] if correction else []
        current = correction or child
        inside += corrected_children(current, steps.history(current.pk))
        for each in inside:
            out_of_date = [name] if each.out_of_date else []
            for later in _steps_after(parent, name):
                if later in history and _is_older(history[later], each.correction):
                    out_of_date.append(later)
            found.append(replace(each, path=[name, *each.path], out_of_date=out_of_date))
    return found


def undone_children(parent: InstanceSummary, history: Mapping[str, steps.StepHistory]) -> list[UndoneChild]:
    """At any depth. An undone correction is listed only if a step used its rows."""
    found = _undone_below(parent, history)
    return [each for each in found if each.out_of_date or not each.is_correction]


def _undone_below(parent: InstanceSummary, history: Mapping[str, steps.StepHistory]) -> list[UndoneChild]:
    found = []
    for name, past in history.items():
        if not past.child:
            continue
        child = instances.get(past.child)
        current = instances.standing_correction(child.pk) or child
        inside = [UndoneChild(name, each, True, []) for each in _undone_corrections(child.pk)]
        if not current.undo_id:
            inside += _undone_below(current, steps.history(current.pk))
        elif current is child:
            inside.append(UndoneChild(name, child, False, []))
        for each in inside:
            out_of_date = [name] if each.out_of_date else []
            for later in _steps_after(parent, name):
                if later in history and _may_have_used(history[later], each.undone):
                    out_of_date.append(later)
            found.append(replace(each, step=name, out_of_date=out_of_date))
    return found


def _undone_corrections(instance_id: int) -> list[InstanceSummary]:
    manifest = manifests.light().filter(pk=instance_id).first()
    chain = [each.instance.summary for each in manifests.chain(manifest)] if manifest else []
    return [each for each in chain if each.pk > instance_id and each.undo_id]


def _steps_after(parent: InstanceSummary, step: str) -> list[str]:
    """Without the steps that handle a failure, which make nothing from the child's rows."""
    try:
        names = [node.step.name for node in get_job(parent.job_name).flow.walk(handlers=False)]
    except NoSuchJob:
        names = []
    if step not in names:  # the job has changed since
        names = parent.step_names
    if step not in names:
        return []
    return names[names.index(step) + 1 :]


def _is_older(past: steps.StepHistory, correction: InstanceSummary) -> bool:
    """Whether the step has done work that cannot have seen all of the correction."""
    if not past.has_work:
        return False
    return correction.status not in FINISHED or _last_work(past).began < correction.updated_at


def _may_have_used(past: steps.StepHistory, undone: InstanceSummary) -> bool:
    """Whether the step did work while rows of that instance were stored."""
    if not past.has_work:
        return False
    work = _last_work(past)
    began_after_undo = undone.is_undone and work.began > undone.updated_at
    return work.ended > undone.created_at and not began_after_undo


class _Period(NamedTuple):
    began: datetime
    ended: datetime


def _last_work(past: steps.StepHistory) -> _Period:
    """A JobStep's work is done afresh by a correction of its child."""
    redone = instances.standing_correction(past.child) if past.child else None
    if redone and redone.status == Status.COMPLETED:
        return _Period(redone.created_at, redone.updated_at)
    return _Period(past.first.create_time, past.last.last_updated or past.last.create_time)
