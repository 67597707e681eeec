"""An instance and all that are below it, read a generation at a time, so that more children need no more queries."""

from django.db.models import Q

from batchadmin.repository import instances, manifests, relatives, step_history
from batchadmin.repository.models import InstanceSummary, Manifest


class InstanceTree:
    """The dictionaries are by instance id, and hold the root and the children that its steps last ran."""

    def __init__(self, root_id: int) -> None:
        self.root = instances.get(root_id)
        self.summaries = {root_id: self.root}
        self.histories: dict[int, dict[str, step_history.StepHistory]] = {}
        generation = {root_id}
        while generation:
            found = step_history.histories(generation)
            self.histories |= found
            children = {past.child for history in found.values() for past in history.values() if past.child}
            generation = children - self.summaries.keys()
            self.summaries |= instances.get_many(generation)

        # Few instances are ever corrected, so it pays to ask which of these are before following any chain.
        ids = list(self.summaries)
        without_summaries = manifests.light().select_related(None).select_related("instance")
        with_corrections = list(without_summaries.filter(Q(pk__in=ids) | Q(origin__in=ids)))
        self.manifests = {each.pk: each for each in with_corrections if each.pk in self.summaries}
        for manifest in self.manifests.values():
            manifest.instance.summary = self.summaries[manifest.pk]
        self._origins = {each.origin_id for each in with_corrections}
        self._replaced = {each for each, found in relatives.replacement_ids(ids).items() if found}

    @property
    def descendant_ids(self) -> list[int]:
        return sorted(self.summaries.keys() - {self.root.pk})

    def containing(self, instance_id: int) -> "InstanceTree":
        """This tree, or else a new one. A child's correction is no child itself."""
        return self if instance_id in self.summaries else InstanceTree(instance_id)

    def standing_correction(self, instance_id: int) -> InstanceSummary | None:
        return relatives.standing_correction(instance_id) if instance_id in self._replaced else None

    def chain(self, instance_id: int) -> list[Manifest]:
        """Its manifest's chain of corrections, or nothing if it has no manifest."""
        manifest = self.manifests.get(instance_id)
        if manifest is None:
            return []
        return manifests.chain(manifest) if self._is_in_a_chain(manifest) else [manifest]

    def last_standing(self, manifest: Manifest) -> Manifest:
        return manifests.last_standing(manifest) if self._is_in_a_chain(manifest) else manifest

    def _is_in_a_chain(self, manifest: Manifest) -> bool:
        return manifest.origin_id is not None or manifest.pk in self._origins
