"""What the commands print about records: balances, a correction's effect, and single keys."""

from dataclasses import asdict

from batchadmin.engine.corrections.dry_run import Comparison
from batchadmin.management.output.text import Report, lines, manifest_line, table
from batchadmin.reconciliation.balance import Balance, StepBalance
from batchadmin.reconciliation.records import MAX_FOUND, RecordOutcome
from batchadmin.repository.purging import HISTORY
from batchadmin.text import counted, local_time

_TERMS = ["count", "written", "present", "amended", "filtered", "rejected", "pending"]


def balance_report(balance: Balance) -> Report:
    verdict = "Balanced: every record is accounted for." if balance.balanced else "ALARM: the records do not balance."
    if balance.balanced and any(HISTORY in each.purged for each in balance.with_descendants()):
        verdict = "Its history has been purged, so its records can no longer be accounted for."
    return asdict(balance), f"{_balance_text(balance)}\n\n{verdict}"


def _balance_text(balance: Balance) -> str:
    parts = [f"{balance.status}: {balance.job} instance {balance.instance}", manifest_line(balance.manifest)]
    if balance.same_as:
        parts.append(f"Skipped: it has the same bytes as manifest {balance.same_as}.")
    if len(balance.chain) > 1:
        chain = " -> ".join(f"{link.id} ({link.status})" for link in balance.chain)
        parts.append(f"Chain, {'complete' if balance.chain_complete else 'INCOMPLETE'}: {chain}")
    rows = ([step.name, step.status or "-", *(getattr(step, term) for term in _TERMS)] for step in balance.steps)
    parts.append(table(["step", "status", *_TERMS], rows))
    listing = f"`batch report {balance.instance} --csv changes` lists them"
    for step in balance.steps:
        if step.removed:
            parts.append(f"Earlier rows archived and removed: {step.removed:,}; {listing}.")
    for step in balance.steps:
        if step.missing:
            parts.append(f"Earlier rows that the correction lacks, and that stay: {step.missing:,}; {listing}.")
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


def comparison_text(comparison: Comparison) -> str:
    return lines(
        f"In {comparison.job} step {comparison.step}: "
        + ", ".join(f"{count:,} {name}" for name, count in comparison.counts.items())
        + ".",
        *(f"  {kind}: {example}" for kind, examples in comparison.examples.items() for example in examples),
    )


def outcomes_report(found: list[RecordOutcome]) -> Report:
    data = {"records": [asdict(record) for record in found]}
    if not found:
        return data, "No record with that key is known. Pending and purged ones are not."
    rows = (
        [each.job, each.manifest or "-", str(each.instance), each.attempt, _place(each), each.outcome, each.reason]
        for each in found
    )
    text = table(["job", "manifest", "instance", "attempt", "where", "outcome", "reason"], rows)
    if len(found) == MAX_FOUND:
        text += f"\nThese are the first {MAX_FOUND}; --job narrows the search."
    return data, text


def _place(outcome: RecordOutcome) -> str:
    place = outcome.step
    if outcome.record:
        place += f", record {outcome.record:,}"
    if outcome.line:
        place += f", line {outcome.line:,}"
    return place
