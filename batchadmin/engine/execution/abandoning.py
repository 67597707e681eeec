"""Which children end together with a parent that is abandoned, or with a step that is given up."""

from collections.abc import Collection
from dataclasses import dataclass

from batchadmin.repository import relatives, step_history
from batchadmin.repository.models import InstanceSummary
from batchadmin.repository.models.spring import FINISHED


@dataclass(frozen=True)
class LeftAlone:
    summary: InstanceSummary
    reason: str  # completes "It is left as it is, because ..."


@dataclass(frozen=True)
class UnfinishedChildren:
    to_abandon: list[InstanceSummary]  # some may be running
    left_alone: list[LeftAlone]

    @property
    def ids(self) -> set[int]:
        return {each.pk for each in self.to_abandon} | {each.summary.pk for each in self.left_alone}


def unfinished_children(parent_ids: Collection[int], step_names: Collection[str] | None = None) -> UnfinishedChildren:
    """The unfinished children at any depth, below all the parents' steps or only those named. It changes nothing."""
    below = relatives.descendants(parent_ids, step_names)
    ending = {each.pk: each for each in below if each.status not in FINISHED and each.pk not in parent_ids}
    waiting_parents = {child_id: _parents_waiting_for(child_id) for child_id in ending}
    left_alone = []
    # A child that stays needs its own children in turn, so look again until no more are found.
    while needed := _needed_elsewhere(waiting_parents, ending, parent_ids):
        for child_id, other_parent in needed.items():
            left_alone.append(LeftAlone(ending.pop(child_id), f"instance {other_parent} also needs it"))
    return UnfinishedChildren(list(ending.values()), left_alone + _unfinished_corrections(below))


def _parents_waiting_for(child_id: int) -> set[int]:
    unfinished = [each.pk for each in relatives.parents(child_id) if each.status not in FINISHED]
    return {
        parent_id
        for parent_id, history in step_history.histories(unfinished).items()
        if any(past.child == child_id and past.is_unfinished for past in history.values())
    }


def _needed_elsewhere(
    waiting_parents: dict[int, set[int]], ending: Collection[int], parent_ids: Collection[int]
) -> dict[int, int]:
    """Each of the children that a parent which goes on is waiting for, with that parent."""
    needed = {}
    for child_id in ending:
        others = waiting_parents[child_id].difference(ending, parent_ids)
        if others:
            needed[child_id] = min(others)
    return needed


def _unfinished_corrections(below: list[InstanceSummary]) -> list[LeftAlone]:
    """The corrections of these children that someone launched separately, and that no parent here has taken up."""
    own = {each.pk for each in below}
    found = {}
    for child in below:
        correction = relatives.standing_correction(child.pk)
        if correction and correction.status not in FINISHED and correction.pk not in own:
            found[correction.pk] = LeftAlone(correction, "it is a correction that was launched separately")
    return list(found.values())
