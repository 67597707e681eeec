"""The writers with which an instance stored its records. A deploy may have changed them since."""

from collections.abc import Mapping, Sequence

from batchadmin.definition.external import WITH_OUTSIDE_CALLS
from batchadmin.definition.job import Job
from batchadmin.items.stored_rows import ManifestRows
from batchadmin.repository import step_history
from batchadmin.repository.models import InstanceSummary, Manifest
from batchadmin.repository.purging import HISTORY
from batchadmin.repository.step_history import StepHistory
from batchadmin.text import counted

PREFIX = "writer_"  # of the names of a writer's facts in a checkpoint

Facts = dict[str, str] | None  # such as `table` and `provenance`, or None if the first release did not record them


def by_step(summary: InstanceSummary) -> dict[str, Facts] | None:
    """For each step that stored records or changed rows. None if a purge has removed that knowledge."""
    if HISTORY in summary.purged:
        kept: dict[str, Facts] | None = (summary.kept_facts or {}).get("writers")
        return kept
    history = step_history.history(summary.pk)
    return {name: _facts_of(past) for name, past in history.items() if _has_stored(summary, name, past)}


def first_difference(recorded: Facts, present: Mapping[str, str]) -> str | None:
    """The name of a fact that was different then. A writer function had no facts at all."""
    if recorded is None:
        return None
    return next((name for name, value in present.items() if recorded.get(name) != value), None)


def stored_counts(summary: InstanceSummary) -> dict[str, int]:
    """By step, how many records it wrote or amended, if any."""
    if HISTORY in summary.purged:
        kept: dict[str, int] = (summary.kept_facts or {}).get("stored_counts", {})
        return kept
    counts = {name: _stored_count(past) for name, past in step_history.history(summary.pk).items()}
    return {name: count for name, count in counts.items() if count}


def of_step(summary: InstanceSummary, job: Job, step: str) -> dict[str, Facts]:
    """By step name, that step's writer, or else the writers of the steps that it may once have been."""
    recorded = by_step(summary) or {}
    if step in recorded:
        return {step: recorded[step]}
    other_steps = set(job.step_names)
    if step in summary.step_names:  # it cannot have been a step that ran beside it
        other_steps.update(summary.step_names)
    gone = {name: facts for name, facts in recorded.items() if name not in other_steps}
    return {name: facts for name, facts in gone.items() if not facts or "table" in facts}  # the others wrote files


def why_rows_cannot_be_found(job: Job, step: str, rows: ManifestRows, chain: Sequence[Manifest]) -> str | None:
    """A sentence, if one of a chain of corrections stored its rows where the step's present writer does not look.

    A migration may have renamed the column or filled it in, so the table has the last word.
    """
    for position, manifest in enumerate(chain):
        summary = manifest.instance.summary
        earlier = of_step(summary, job, step)
        differences = [first_difference(facts, rows.definition) for facts in earlier.values()]
        if not differences or None in differences:
            continue
        counts = stored_counts(summary)
        stored = max(counts.get(name, 0) for name in earlier)
        if not stored:  # it only removed or marked rows
            continue
        corrections = [each for each in chain[position + 1 :] if not each.mends_id]  # they may have taken its rows over
        found = rows.count([each.manifest_id for each in [manifest, *corrections]])
        change = f"The writer of step {step} had another {differences[0]} when manifest {manifest} was loaded"
        if not found:
            return f"{change}, and no row has that manifest's id as its provenance."
        had_this_column = all(facts and facts.get("provenance") == rows.column for facts in earlier.values())
        may_be_half_filled = not corrections and not had_this_column and found < stored
        if may_be_half_filled and rows.has_rows_without_provenance():
            return (
                f"{change}. Its id is the provenance of only {counted(found, 'row')} for {stored:,} records, and "
                "some rows have no provenance."
            )
    return None


def _has_stored(summary: InstanceSummary, name: str, past: StepHistory) -> bool:
    if past.last.checkpoint.kind.endswith(WITH_OUTSIDE_CALLS):
        return False
    return bool(_stored_count(past)) or step_history.has_changed_rows(summary.pk, name)


def _stored_count(past: StepHistory) -> int:
    earlier = _stored_count(past.earlier_run) if past.earlier_run else 0
    return earlier + past.totals.written + past.totals.amended


def _facts_of(past: StepHistory) -> Facts:
    definition = past.last.checkpoint.definition or {}
    facts = {name.removeprefix(PREFIX): value for name, value in definition.items() if name.startswith(PREFIX)}
    began_in_first_release = past.earliest.checkpoint.wrote_elsewhere is None
    return None if began_in_first_release and not facts else facts
