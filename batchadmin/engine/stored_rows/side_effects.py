"""What was done for rows beyond storing them, and would be done again for the rows that take their place."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from typing import Any

from django.db.models import Model, Q, QuerySet

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.external import ExternalStep, record_key_text
from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs, get_job
from batchadmin.engine.steps.run import Run
from batchadmin.items.keys import key_text
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.related.lists import without_lists
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import parameters, step_history
from batchadmin.repository.models import InstanceSummary, Intent
from batchadmin.repository.purging import HISTORY
from batchadmin.spill import DiskDict, in_pages
from batchadmin.text import storable

_INTENTS_AT_ONCE = 5000


def wrote_elsewhere(
    step: ChunkStep, summaries: Sequence[InstanceSummary], *, does_so_now: bool
) -> InstanceSummary | None:
    """One of these instances whose step left other writes with its rows.

    Where that was not recorded, what the step's code does now stands in.
    """
    if step.replay_safe:
        return None
    for summary in summaries:
        if HISTORY in summary.purged:
            answers = [(summary.kept_facts or {}).get("wrote_elsewhere")]
        else:
            other_steps = set(get_job(summary.job_name).step_names) - {step.name}  # so a renamed one still counts
            answers = step_history.whether_wrote_elsewhere(summary.pk, without=other_steps)
        if True in answers or (does_so_now and None in answers):
            return summary
    return None


class OutsideCalls(ExitStack):
    """The calls that ExternalSteps of any job have made for a table's rows since some time."""

    def __init__(self, rows: TableRows, since: datetime) -> None:
        super().__init__()
        self._rows = rows
        self._keys_by_step: dict[ExternalStep, DiskDict[bool]] = {}
        self._steps_given_dicts: set[ExternalStep] = set()
        for job in all_jobs():
            for step in job.all_steps:
                if isinstance(step, ExternalStep) and step.chunk_reader.reads_rows and not step.replay_safe:
                    self._collect(job, step, since)

    def _calls_of(self, job: Job, step: ExternalStep) -> QuerySet[Intent]:
        """With those that it may have made for this table before the step was renamed or moved, or its job renamed."""
        own = Q(instance__job_name=job.name, step__step_name=step.name)
        still_defined = Q()
        for each in all_jobs():
            still_defined |= Q(instance__job_name=each.name, step__step_name__in=each.step_names)
        read_this_table = Q(step__checkpoint__definition__reader_table=self._rows.table)
        calls = Intent.objects.filter(own | (~still_defined & read_this_table))
        return calls.exclude(state=Intent.State.NOT_DONE)

    def _reads_our_table(self, job: Job, step: ExternalStep, call: Intent) -> bool:
        summary = InstanceSummary.objects.get(pk=call.instance_id)
        run = Run.of(job, step.name, summary, parameters.load_all(summary.last_execution_id), {})
        try:
            queryset = step.chunk_reader.queryset(run)
        except Exception:  # the job's own function may select the rows of a manifest that has since been undone
            recorded = call.step.checkpoint.definition or {}
            return bool(recorded.get("reader_table", self._rows.table) == self._rows.table)
        if queryset is None:
            return False
        if queryset.query.values_select:
            self._steps_given_dicts.add(step)
        return bool(queryset.model._meta.db_table == self._rows.table)

    def _collect(self, job: Job, step: ExternalStep, since: datetime) -> None:
        made = self._calls_of(job, step).filter(at__gte=since)
        last = made.order_by("pk").last()
        if last is None or not self._reads_our_table(job, step, last):
            return
        keys = self._keys_by_step[step] = self.enter_context(DiskDict[bool]())
        after = 0
        while page := list(made.filter(pk__gt=after).order_by("pk").values_list("pk", "key")[:_INTENTS_AT_ONCE]):
            after = page[-1][0]
            keys.update({key: True for _, key in page})

    def __bool__(self) -> bool:
        return bool(self._keys_by_step)

    def losing_their_key(
        self, rows: Sequence[StoredRow], new_values: Mapping[str, Mapping[str, Any]]
    ) -> Iterator[tuple[ExternalStep, StoredRow]]:
        """The rows that had a call. Those whose keys are in `new_values` are to be changed, and the rest removed."""
        for step, called in self._keys_by_step.items():
            for page in in_pages(rows, 900):
                instances = self._instances(page) if step.key else {}
                for row in page:
                    if self._loses_key(step, called, row, instances.get(row.primary_key), new_values.get(row.key)):
                        yield step, row

    def _instances(self, rows: Sequence[StoredRow]) -> dict[tuple[Any, ...], Model]:
        found = self._rows.instances([row.primary_key for row in rows])
        return {tuple(getattr(each, name) for name in self._rows.primary_key): each for each in found}

    def _loses_key(
        self,
        step: ExternalStep,
        called: DiskDict[bool],
        row: StoredRow,
        instance: Model | None,
        new_values: Mapping[str, Any] | None,
    ) -> bool:
        if instance is None:
            return new_values is None and called.get(storable(key_text(row.primary_key))) is not None
        try:
            key = self._key_of(step, instance, {})
            is_lost = new_values is None or self._key_of(step, instance, new_values) != key
        except Exception:  # the key needs something that only the step's own queryset adds, so assume the worst
            return True
        return is_lost and called.get(key) is not None

    def _key_of(self, step: ExternalStep, instance: Model, new_values: Mapping[str, Any]) -> str:
        assert step.key
        values = {field.attname: getattr(instance, field.attname) for field in instance._meta.concrete_fields}
        values.update(without_lists(new_values))
        if step in self._steps_given_dicts:
            return record_key_text(step.key(values))
        changed = type(instance)(**values)
        changed._state.adding = False
        return record_key_text(step.key(changed))
