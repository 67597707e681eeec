"""What the commands print about records: balances, a correction's effect, and single keys."""

from dataclasses import asdict

from batchadmin.engine.stored_rows.effect import Effect
from batchadmin.engine.stored_rows.records_preview import RecordsPreview
from batchadmin.engine.undo.rules import UndoPlan
from batchadmin.management.output.text import Report, lines, manifest_text, table
from batchadmin.reconciliation.balance import Balance, StepBalance, balance_of
from batchadmin.reconciliation.records import MAX_FOUND, RecordOutcome
from batchadmin.repository import approvals
from batchadmin.repository.models import Status
from batchadmin.repository.purging import HISTORY
from batchadmin.repository.results import Result
from batchadmin.text import counted, local_time

_FIRST_ROWS = 3
_TERMS = ["count", "written", "present", "amended", "filtered", "rejected", "pending"]


def balance_report(balance: Balance) -> Report:
    verdict = "Balanced: every record is accounted for." if balance.balanced else "ALARM: the records do not balance."
    if balance.balanced and any(HISTORY in each.purged for each in balance.with_descendants()):
        verdict = "Its history has been purged, so its records can no longer be accounted for."
    return asdict(balance), f"{_balance_text(balance)}\n\n{verdict}"


def _balance_text(balance: Balance) -> str:
    parts = [f"{balance.status}: {balance.job} instance {balance.instance}", manifest_text(balance.manifest)]
    if balance.undo:
        state = "was undone" if balance.undone else "is being undone"
        parts.append(f"It {state} by instance {balance.undo}. These counts are those of its run.")
    if balance.same_as:
        parts.append(f"Skipped: it has the same bytes as manifest {balance.same_as}.")
    if len(balance.chain) > 1:
        chain = " -> ".join(f"{link.id} ({'UNDONE' if link.undone else link.status})" for link in balance.chain)
        parts.append(f"Chain, {'complete' if balance.chain_complete else 'INCOMPLETE'}: {chain}")
    rows = ([step.name, step.status or "-", *(getattr(step, term) for term in _TERMS)] for step in balance.steps)
    parts.append(table(["step", "status", *_TERMS], rows))
    listing = f"`batch report {balance.instance} --csv changes` lists them"
    parts += [f"{what}: {count:,}; {listing}." for step in balance.steps for what, count in step.row_changes]
    parts += [
        f"Rejects of step {step.name} that have since been mended: {step.mended:,}."
        for step in balance.steps
        if step.mended
    ]
    parts += [_table_text(step) for step in balance.steps]
    parts += [f"GAP in {step.name}: {gap}" for step in balance.steps for gap in step.gaps]
    return "\n\n".join([lines(*parts), *map(_balance_text, balance.children)])


def _table_text(step: StepBalance) -> str:
    if step.table:
        rows = counted(step.table.found, "row")
        return (
            f"Step {step.name}: {step.table.table} held {rows} of this manifest at {local_time(step.table.counted_at)}."
        )
    if step.table_not_counted:
        return f"Step {step.name}: no table was counted, because {step.table_not_counted}."
    return ""


def records_text(preview: RecordsPreview, *, with_counts: bool) -> str:
    counts = ", ".join(f"{count:,} {kind}" for kind, count in preview.counts.items())
    first_rows = ([line, *cells] for line, cells in preview.table_rows[:_FIRST_ROWS])
    return lines(
        f"Records of {preview.job} step {preview.step}" + (f": {counts}." if with_counts else ":"),
        table(["line", *preview.field_names], first_rows),
        *(f"The total of {name} is {total}, without the records set aside." for name, total in preview.totals.items()),
        *(f"  {cause.count:,} bad, such as {cause.place}: {cause.reason}" for cause in preview.causes),
        f"  {preview.other_bad:,} bad for other causes" if preview.other_bad else "",
        *(f"Warning: {note}" for note in preview.notes),
    )


def effect_text(effect: Effect) -> str:
    counts = ", ".join(f"{count:,} {kind}" for kind, count in effect.shown_counts.items())
    columns = ["before", "change", "after", *(["missing"] if effect.count("missing") else [])]
    totals = ([total.name, *(total.shown(column) for column in columns)] for total in effect.totals)
    return lines(
        f"In {effect.job} step {effect.step}: {counts}.",
        table(["total", *columns], totals),
        *(f"  {kind}: {example}" for kind, examples in effect.examples.items() for example in examples),
        *effect.notes,
    )


def undo_plan_report(plan: UndoPlan) -> Report:
    parts = [f"This would undo instance {each.pk} ({each})." for each in plan.members]
    parts += map(effect_text, plan.effects)
    if plan.stays:
        parts += ["These are not taken back:", *(f"  {each}" for each in plan.stays)]
    parts += [f"Warning: {each}" for each in plan.unchecked]
    if plan.unchecked:
        parts.append("The undo needs --accept-unchecked.")
    return {"status": "PLANNED", **plan.as_data()}, lines(*parts)


def waiting_text(result: Result) -> str:
    """Empty unless that run has stopped for approval."""
    if result.status != Status.STOPPED or not result.instance or not approvals.waiting_for(result.instance):
        return ""
    return f"It waits for a second person, who can answer in the console or with `batch approve {result.instance}`."


def undo_text(instance_id: int, result: Result) -> str:
    if result.status != Status.COMPLETED or result.instance is None:
        what_next = waiting_text(result) or "Run the same command again to finish it."
        return lines(
            f"{result.status}: the undo of instance {instance_id} has not ended. {what_next}",
            f"{result.error.type}: {result.error.message}" if result.error else "",
        )
    changes = [f"{what}: {count:,}." for step in balance_of(result.instance).steps for what, count in step.row_changes]
    return lines(
        f"Instance {instance_id} was undone by instance {result.instance}.",
        *changes,
        f"`batch report {result.instance} --csv changes` prints the archive." if changes else "No row had to change.",
    )


def outcomes_report(found: list[RecordOutcome]) -> Report:
    data = {"records": [asdict(record) for record in found]}
    if not found:
        return data, "No record with that key is known. Records that are pending or have been purged cannot be found."
    rows = (
        [each.job, each.manifest or "-", str(each.instance), each.attempt, _place(each), _outcome(each), each.reason]
        for each in found
    )
    text = table(["job", "manifest", "instance", "attempt", "where", "outcome", "reason"], rows)
    if len(found) == MAX_FOUND:
        text += f"\nThese are the first {MAX_FOUND}; --job narrows the search."
    return data, text


def _outcome(outcome: RecordOutcome) -> str:
    if outcome.undone_by:
        return f"{outcome.outcome}, then undone by {outcome.undone_by}"
    return f"{outcome.outcome}, then mended by {outcome.mended_by}" if outcome.mended_by else outcome.outcome


def _place(outcome: RecordOutcome) -> str:
    place = outcome.step
    if outcome.record:
        place += f", record {outcome.record:,}"
    if outcome.line:
        place += f", line {outcome.line:,}"
    return place
