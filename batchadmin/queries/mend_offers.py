"""What an instance's page says about mending the rejects of its files, and of its children's."""

from dataclasses import dataclass

from batchadmin.definition.registry import get_job
from batchadmin.engine.corrections.mends import refuse_unless_mendable
from batchadmin.errors import Refusal
from batchadmin.reconciliation.instance_tree import InstanceTree
from batchadmin.repository import step_history
from batchadmin.repository.mends import Mending
from batchadmin.repository.models import Manifest, Reject


@dataclass(frozen=True)
class MendOffer:
    original: Manifest
    mends: list[Manifest]
    mended: int
    left: dict[str, int]  # by step, if there are any
    refusal: Refusal | None  # why mended rejects cannot be loaded
    mended_rejects: set[int]  # the ids of the rejects on the page that have been mended


def mend_offers(tree: InstanceTree, shown: list[Reject]) -> list[MendOffer]:
    with_rejects = [each for each in tree.manifests.values() if each.is_file and each.instance.summary.rejected]
    return [_offer(tree, each, shown) for each in with_rejects if each.layouts and not each.instance.summary.undo_id]


def _offer(tree: InstanceTree, manifest: Manifest, shown: list[Reject]) -> MendOffer:
    original = manifest.mends or manifest
    mending = Mending(original, [each for each in tree.chain(manifest.pk) if each.mends_id == original.pk])
    history = tree.histories.get(original.pk) or step_history.history(original.pk)
    mended = {step: mending.count_mended(step) for step in original.layouts if step in history}
    left = {step: history[step].totals.rejected - count for step, count in mended.items()}
    refusal = None
    try:
        mending.refuse_if_purged()
        refuse_unless_mendable(get_job(original.job_name), original)
    except Refusal as found:
        refusal = found
    return MendOffer(
        original,
        mending.mends,
        mended=sum(mended.values()),
        left={step: count for step, count in left.items() if count},
        refusal=refusal,
        mended_rejects={
            reject.pk
            for step, past in tree.histories[manifest.pk].items()
            for reject in shown
            if reject.step_id in past.series and mending.mended_by(step, reject.record, manifest)
        },
    )
