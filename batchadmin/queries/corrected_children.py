"""Children that have been corrected without their parent, and the parent's steps that are out of date as a result."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from batchadmin.definition.registry import get_job
from batchadmin.errors import NoSuchJob
from batchadmin.repository import instances, steps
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
    return correction.status not in FINISHED or _last_began(past) < correction.updated_at


def _last_began(past: steps.StepHistory) -> datetime:
    """A JobStep's work is done afresh by a correction of its child."""
    redone = instances.standing_correction(past.child) if past.child else None
    if redone and redone.status == Status.COMPLETED:
        return redone.created_at
    return past.first.create_time
