"""Whether an instance may be undone, and what that would do. Nothing is changed here."""

from dataclasses import dataclass

from batchadmin import check_progress
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.engine.leases.recovery import refuse_if_live
from batchadmin.engine.stored_rows.descriptions import name_of
from batchadmin.engine.stored_rows.effect import Effect, OnDifference
from batchadmin.engine.undo.family import Family
from batchadmin.engine.undo.judging import UndoJudgement
from batchadmin.engine.undo.later_loads import built_upon
from batchadmin.errors import InvalidJobParameters, JobInstanceAlreadyComplete, UndoRefused
from batchadmin.repository import instances, manifests, permitted, relatives
from batchadmin.repository.models import InstanceSummary, Status
from batchadmin.repository.models.spring import FINISHED
from batchadmin.ways_forward import AcceptUnchecked, ByHand, OpenInstance, Restart, Undo


@dataclass(frozen=True)
class UndoPlan:
    members: list[InstanceSummary]  # the instance, and then its children
    effects: list[Effect]
    stays: list[str]  # what is not taken back
    unchecked: list[str]  # what the operator has to accept

    def as_data(self) -> dict[str, object]:
        return {
            "undoes": [each.pk for each in self.members],
            "tables": [effect.as_data() for effect in self.effects],
            "stays": self.stays,
            "unchecked": self.unchecked,
        }


def check_first_launch(instance_id: int, reason: str) -> None:
    """For whoever launches the undo job as if it were one of the project's."""
    summary = instances.get(instance_id)
    if not reason:
        raise InvalidJobParameters("An undo needs a reason.", [Undo(instance_id, wording="start it with {flag}")])
    if summary.undo_id and not has_completed_undo(summary):
        raise UndoRefused(
            f"Instance {summary.pk} ({summary}) is being undone already.",
            [Restart(summary.undo_id, wording="restart instance {instance}")],
        )


def plan_undo(instance_id: int, on_difference: OnDifference | None = None) -> UndoPlan:
    family = Family(instance_id)
    if family.root.is_undone and not has_completed_undo(family.root):
        # The undo's worker was lost after its last commit. A restart has only to close it.
        return UndoPlan(family.members, [], [], [])
    refuse_by_status(family)
    check_progress.begin("Comparing the stored rows with what was loaded")
    with UndoJudgement(family, on_difference, check_progress.go_on) as judgement:
        judgement.judge()
        effects = [table.effect for table in judgement.tables]
        return UndoPlan(family.members, effects, list(family.what_stays()), judgement.unchecked)


def has_completed_undo(summary: InstanceSummary) -> bool:
    return summary.undo_id is not None and instances.get(summary.undo_id).status == Status.COMPLETED


def refuse_unless_accepted(instance_id: int, unchecked: list[str], *, is_accepted: bool) -> None:
    if unchecked and not is_accepted:
        accept = AcceptUnchecked(instance_id, wording="add {flag} to remove them all the same; they are archived")
        raise UndoRefused(" ".join(unchecked), [accept])


def refuse_by_status(family: Family) -> None:
    root = family.root
    if root.job_name == UNDO_JOB.name:
        raise UndoRefused(f"Instance {root.pk} is itself an undo.", [ByHand("load the input again under a new id")])
    if root.is_undone:
        assert root.undo_id
        raise JobInstanceAlreadyComplete(
            f"Instance {root.pk} ({root}) has been undone already.", [OpenInstance(root.undo_id)]
        )
    for member in family.members:
        refuse_if_live(member)
        if member.undo_id not in (None, root.undo_id):
            raise UndoRefused(
                f"Its child, {name_of(member)}, is being undone alone.",
                [Undo(member.pk, wording="finish that first, with {flag}")],
            )
    for member in family.members:
        _refuse_if_needed_by_others(member, family)


def _refuse_if_needed_by_others(member: InstanceSummary, family: Family) -> None:
    team = permitted.team_of(family.root)
    successors = [each for each in relatives.standing_successors(member.pk) if each.pk not in family.ids]
    if successors:
        last = successors[-1]
        kind = "correction" if last in relatives.standing_corrections(member.pk) else "load of mended rejects"
        raise built_upon(f"The {kind} {last}, instance {last.pk}, builds on {name_of(member)}.", last)
    for twin in manifests.skipped_for(member.pk):
        if twin.pk not in family.ids:
            summary = twin.instance.summary
            raise built_upon(
                f"The same bytes were also brought by {permitted.name_for(team, summary)}, which was skipped.", summary
            )
    for parent in relatives.parents(member.pk):
        if parent.pk in family.ids or parent.is_undone:
            continue
        other = permitted.name_for(team, parent)
        if member != family.root and parent.status == Status.COMPLETED:
            raise UndoRefused(
                f"Its child, {name_of(member)}, is also a child of {other}, which has completed.",
                [Undo(member.pk, wording="if neither needs it, undo the child alone first, with {flag}")],
            )
        if parent.status not in FINISHED:
            raise UndoRefused(
                f"The unfinished {other} has run {name_of(member)}, and would go on without its rows.",
                [Undo(parent.pk, wording="undo that parent with {flag}"), ByHand("finish or abandon it first")],
            )
