"""Removes the detail of old, finished instances, and files that nothing needs.

It holds no long transaction, and can be cut off anywhere.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path

from django.utils import timezone

from batchadmin import leftovers
from batchadmin.definition.registry import all_jobs
from batchadmin.errors import BatchError
from batchadmin.manifests import storage
from batchadmin.repository import actions, approvals, kept_facts, launch_checks, purging, uploads
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import InstanceSummary
from batchadmin.repository.purging import HISTORY, INPUTS, KINDS, LOGS
from batchadmin.storages.stores import store_of_kept_inputs
from batchadmin.storages.writing.choice import destination_at

_OLD = "finished instances that are old enough"
_UNFINISHED = "old instances left whole: unfinished"
_NEEDED = "old instances left whole: needed by other work, or with an unrecorded call"


def purge(ages: Mapping[str, timedelta], actor: Actor, *, delete: bool) -> dict[str, int]:
    """Returns how much it removed. Without `delete`, it only counts."""
    work = _Purge(ages, deleting=delete)
    if delete:
        given = ", ".join(f"{kind} {age / timedelta(days=1):g}" for kind, age in ages.items())
        actions.record("Old instances", "purge", actor, f"A purge began, with these ages in days: {given}.")
    return work.run()


class _Purge:
    def __init__(self, ages: Mapping[str, timedelta], *, deleting: bool) -> None:
        # First, so that in an outage of the storage nothing at all is removed.
        storage.refuse_if_unavailable(should_have_copies=purging.has_kept_inputs())
        now = timezone.now()
        self._oldest_open_form = now - launch_checks.KEPT_FOR
        self._cutoffs = {kind: now - age for kind, age in ages.items()}
        self._deleting = deleting
        self._counts = Counter[str]()
        self._needed = purging.still_needed()
        self._needed_inputs = purging.inputs_in_use(self._cutoffs[INPUTS], self._needed)
        self._gone_inputs: set[str] = set()

    def run(self) -> dict[str, int]:
        latest = max(self._cutoffs.values())
        self._counts[_UNFINISHED] = purging.count_unfinished_before(latest)
        for batch in purging.finished_before(latest):
            self._purge_batch(batch)
        self._remove_history_without_an_instance()
        self._remove_unused_uploads()
        self._remove_expired_previews()
        self._remove_files("worker logs", leftovers.old_worker_logs(self._cutoffs[LOGS]))
        # The counts of instances come first, then those of their rows.
        names = sorted(self._counts, key=lambda name: name not in (_OLD, _UNFINISHED, _NEEDED))
        return {name: self._counts[name] for name in names if self._counts[name]}

    def _purge_batch(self, batch: Sequence[InstanceSummary]) -> None:
        last_used = purging.last_used(batch)
        by_expired_kinds = defaultdict(list)
        for summary in batch:
            kinds = tuple(kind for kind in KINDS if last_used[summary.pk] < self._cutoffs[kind])
            if kinds and summary.pk not in self._needed:
                self._counts[_OLD] += 1
                by_expired_kinds[kinds].append(summary)
            else:
                self._counts[_NEEDED] += 1
        for kinds, summaries in by_expired_kinds.items():
            self._remove(summaries, kinds)

    def _remove(self, summaries: Sequence[InstanceSummary], kinds: Sequence[str]) -> None:
        ids = [summary.pk for summary in summaries]
        key_steps = self._keep_facts(summaries) if HISTORY in kinds else []
        if self._deleting:
            purging.mark(summaries, kinds)
        if HISTORY in kinds:  # before the checkpoints that say where they are
            self._remove_files("their drafts of exports", leftovers.export_drafts(ids))
            self._discard_uploads(ids)
        all_inputs_gone = True
        if INPUTS in kinds:  # first, because the parameters that name the inputs are removed next
            for source in purging.kept_inputs(ids):
                if not self._remove_input(source):
                    all_inputs_gone = False
        for name, rows in purging.removable(ids, kinds, key_steps).items():
            self._counts[f"their {name}"] += purging.remove(rows) if self._deleting else rows.count()
        if self._deleting:
            purging.empty_archive(key_steps)
        if self._deleting and HISTORY in kinds:
            approvals.forget_figures(ids)
        if self._deleting and LOGS in kinds:
            purging.empty_partition_logs(ids)
        if self._deleting and kinds == KINDS and all_inputs_gone:
            purging.mark_ended(ids)

    def _keep_facts(self, summaries: Sequence[InstanceSummary]) -> list[int]:
        """Returns the step executions whose keys stay."""
        whole = [summary for summary in summaries if HISTORY not in summary.purged]
        for summary in whole:
            summary.kept_facts = kept_facts.of_instance(summary)
        if self._deleting and whole:
            purging.save_kept_facts(whole)
        return [step for summary in summaries for step in (summary.kept_facts or {}).get("key_steps", ())]

    def _remove_input(self, source: str) -> bool:
        """Returns False if the input must stay for now."""
        if source in self._gone_inputs:
            return True
        if source in self._needed_inputs:
            return False
        last_use = storage.last_use(source)  # a launch that began after this purge has touched the file
        if last_use and last_use.timestamp() >= self._cutoffs[INPUTS].timestamp():
            return False
        self._gone_inputs.add(source)
        if storage.exists(source):
            self._counts["their kept inputs"] += 1
        if self._deleting:
            storage.remove(source)
            purging.forget_input(source)
            uploads.forget(source)
        return True

    def _remove_history_without_an_instance(self) -> None:
        cutoff = self._cutoffs[HISTORY]
        alerts = purging.alerts_without_an_instance(cutoff)
        self._counts["alerts without an instance"] = purging.remove(alerts) if self._deleting else alerts.count()
        slots = purging.slots_without_an_instance(cutoff, [job.name for job in all_jobs() if job.schedule])
        self._counts["slots without an instance"] = purging.remove_slots(slots) if self._deleting else slots.count()

    def _remove_unused_uploads(self) -> None:
        cutoff = min(self._cutoffs[INPUTS], self._oldest_open_form)
        accounted_for = self._needed_inputs | self._gone_inputs | purging.inputs_not_yet_purged()
        for source in uploads.all_copies():
            last_use = None if source in accounted_for else storage.last_use(source)
            if last_use and last_use.timestamp() < cutoff.timestamp():
                self._counts["uploads that were never launched"] += 1
                if self._deleting:
                    storage.remove(source)
                    uploads.forget(source)

    def _remove_expired_previews(self) -> None:
        for name in leftovers.expired_preview_lists():
            self._counts["lists of expired previews"] += 1
            if self._deleting:
                store_of_kept_inputs().delete(name)
        forms = launch_checks.all_expired()
        self._counts["expired launch forms"] = purging.remove(forms) if self._deleting else forms.count()

    def _discard_uploads(self, instance_ids: Sequence[int]) -> None:
        for target, upload in leftovers.export_uploads(instance_ids):
            try:
                if self._deleting:
                    destination_at(target).discard(upload)
            except BatchError:
                self._counts["their unfinished uploads that could not be removed"] += 1
            else:
                self._counts["their unfinished uploads"] += 1

    def _remove_files(self, what: str, paths: Iterable[Path]) -> None:
        for path in paths:
            try:
                if self._deleting:
                    path.unlink(missing_ok=True)
            except OSError:
                self._counts[f"{what} that could not be removed"] += 1
            else:
                self._counts[what] += 1
