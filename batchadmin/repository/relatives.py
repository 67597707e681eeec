"""An instance's parents and children, and the corrections before and after it."""

from collections.abc import Collection, Sequence

from django.db.models import Q

from batchadmin.definition.undo import INSTANCE
from batchadmin.repository import instances, parameters, step_history
from batchadmin.repository.models import (
    ChildLink,
    InstanceSummary,
    JobExecution,
    Manifest,
)
from batchadmin.repository.read_once import remembered_by_id


def above(instance_ids: Sequence[int], job_names: Sequence[str]) -> list[int]:
    """The instances of these jobs that ran any of those as a child, or as a child's child."""
    links = ChildLink.objects.filter(
        instance__in=instance_ids, step__job_execution__job_instance__job_name__in=job_names
    )
    parents = list(links.values_list("step__job_execution__job_instance", flat=True).distinct())
    if not parents:
        return []
    return parents + above(parents, job_names)


def parents(instance_id: int) -> list[InstanceSummary]:
    return list(instances.get_many(parent_ids([instance_id])[instance_id]).values())


def ancestors(instance_id: int) -> set[int]:
    """Its parents, and theirs."""
    found = parent_ids([instance_id])[instance_id]
    return set(found).union(*map(ancestors, found))


@remembered_by_id
def parent_ids(instance_ids: Collection[int]) -> dict[int, list[int]]:
    """For each, the instances that have ever run it as a child. In order of id."""
    found: dict[int, list[int]] = {each: [] for each in instance_ids}
    for parent, child in _parents_and_children(Q(instance__in=instance_ids)):
        found[child].append(parent)
    return found


@remembered_by_id
def child_ids(instance_ids: Collection[int]) -> dict[int, list[int]]:
    """For each, the children that it has ever run. In order of id."""
    found: dict[int, list[int]] = {each: [] for each in instance_ids}
    for parent, child in _parents_and_children(Q(step__job_execution__job_instance__in=instance_ids)):
        found[parent].append(child)
    return found


def _parents_and_children(which: Q) -> list[tuple[int, int]]:
    return sorted(set(ChildLink.objects.filter(which).values_list("step__job_execution__job_instance", "instance")))


def descendants(instance_ids: Collection[int], step_names: Collection[str] | None = None) -> list[InstanceSummary]:
    """The children that all their steps, or those named, last ran, and all that are below those. In order of id."""
    children = {
        past.child
        for steps in step_history.histories(instance_ids).values()
        for name, past in steps.items()
        if past.child and (step_names is None or name in step_names)
    }
    if not children:
        return []
    found = {*instances.get_many(children).values(), *descendants(children)}
    return sorted(found, key=lambda each: each.pk)


def below(instance_id: int) -> list[int]:
    """Every child that it has ever run, and theirs. Unlike `descendants`, it has those that were later replaced."""
    children = set(child_ids([instance_id])[instance_id])
    return sorted(children.union(*map(below, children)))


def family(instance_id: int) -> set[int]:
    """Itself, its ancestors, and every child that any of them has run."""
    above_and_itself = {instance_id, *ancestors(instance_id)}
    return above_and_itself.union(*map(below, above_and_itself))


def later_work_on(instance_ids: Collection[int]) -> set[int]:
    """Their corrections, loads of mended rejects and undos."""
    summaries = instances.get_many(instance_ids).values()
    successors = {each.pk for summary in summaries for each in standing_successors(summary.pk)}
    return successors | {summary.undo_id for summary in summaries if summary.undo_id}


def undo_target_ids(undos: Sequence[InstanceSummary]) -> dict[int, int]:
    """By the id of each undo. They come from its parameters, since an instance forgets an undo that was called off."""
    given = parameters.load_many([each.last_execution_id for each in undos])
    targets = {}
    for undo in undos:
        identity, _ = given[undo.last_execution_id]
        targets[undo.pk] = identity[INSTANCE]
    return targets


def was_begun_by(instance_id: int, parent_id: int) -> bool:
    first = JobExecution.objects.filter(job_instance=instance_id).order_by("pk").values("pk")[:1]
    return ChildLink.objects.filter(execution=first, step__job_execution__job_instance=parent_id).exists()


def lineage(instance_id: int) -> list[int]:
    """This instance, the one that it replaces as a correction, and so on back."""
    replaces = instances.get(instance_id).replaces_id
    if not replaces:
        return [instance_id]
    return [instance_id, *lineage(replaces)]


def standing_correction(instance_id: int) -> InstanceSummary | None:
    """The newest correction that has not been undone."""
    corrections = standing_corrections(instance_id)
    return corrections[-1] if corrections else None


def standing_corrections(instance_id: int) -> list[InstanceSummary]:
    """The instances that have replaced this one, or one of its corrections, and have not been undone. Oldest first."""
    successors = standing_successors(instance_id)
    mends = Manifest.objects.filter(pk__in=[each.pk for each in successors], mends__isnull=False)
    only_adding = set(mends.values_list("pk", flat=True))
    return [each for each in successors if each.pk not in only_adding]


def standing_successors(instance_id: int) -> list[InstanceSummary]:
    """Its standing corrections, and the loads of mended rejects that build on it or on those."""
    successors: list[InstanceSummary] = []
    replaced = [instance_id]
    while replaced:
        replaced = [each for found in replacement_ids(replaced).values() for each in found]
        successors += [each for each in instances.get_many(replaced).values() if not each.is_undone]
    return sorted(successors, key=lambda each: each.pk)


@remembered_by_id
def replacement_ids(instance_ids: Collection[int]) -> dict[int, list[int]]:
    """For each, the corrections that have replaced it directly, even if they have been undone."""
    found: dict[int, list[int]] = {each: [] for each in instance_ids}
    for replaced, correction in InstanceSummary.objects.filter(replaces__in=instance_ids).values_list("replaces", "pk"):
        found[replaced].append(correction)
    return found
