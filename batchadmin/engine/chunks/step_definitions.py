"""What a chunk step's checkpoint records of its reader and writer, because its cursor and counts depend on it."""

from collections.abc import Collection, Mapping

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.steps.endings import Failed
from batchadmin.engine.steps.run import Run
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import JobChanged, JobNotRestartable
from batchadmin.items.protocols import Fact
from batchadmin.repository import steps, writers

READER = "reader_"  # it begins the stored names of a reader's facts


def of_reader(step: ChunkStep, run: Run) -> dict[str, Fact]:
    return _named(READER, step.chunk_reader.definition(run))


def of_writer(step: ChunkStep, run: Run) -> dict[str, Fact]:
    return _named(writers.PREFIX, step.chunk_writer.definition(run))


def _named(prefix: str, facts: Mapping[str, Fact | str]) -> dict[str, Fact]:
    return {prefix + name: fact if isinstance(fact, Fact) else Fact(str(fact)) for name, fact in facts.items()}


def has_reader(recorded: Mapping[str, str]) -> bool:
    return any(name.startswith(READER) for name in recorded)


def compare(recorded: Mapping[str, str], facts: Mapping[str, Fact], run: Run) -> list[str]:
    """Refuses a change, or describes it if it may be only a new name. A fact that one side lacks proves nothing."""
    renamings = []
    for name, fact in facts.items():
        before = recorded.get(name, fact.value)
        if before == fact.value:
            continue
        owner, _, what = name.partition("_")
        change = (
            f"Step {run.step} of {run.job.name} is partway through, and the {owner}'s {what} has changed "
            f"from {before or 'none'} to {fact.value or 'none'}"
        )
        if not fact.could_be_renamed_from(before):
            raise JobNotRestartable(
                f"{change}, so records could be lost or doubled; put the step back as it was until this instance "
                "ends, or abandon the instance, which keeps what it has committed."
            )
        renamings.append(f"{change}; that is safe only if a migration has renamed it.")
    return renamings


def refuse_unless_accepted(changes: Collection[str], accepted: Collection[str]) -> None:
    waiting = [change for change in changes if change not in accepted]
    if waiting:
        raise JobChanged(waiting)


def check_and_record(step: ChunkStep, runner: StepRunner, *, has_begun: bool, with_reader: bool = True) -> None:
    """Compares the reader and writer with the checkpoint's record of them, and updates that record.

    The launch has compared them too, but its process may have other code, and perhaps could not make the queryset yet.
    """
    run = runner.run
    checkpoint = runner.row.checkpoint
    facts = of_writer(step, run)
    if with_reader and not checkpoint.exhausted:
        facts |= of_reader(step, run)
    recorded = checkpoint.definition or {}
    if has_begun:
        try:
            refuse_unless_accepted(compare(recorded, facts, run), run.state.accepted_changes)
        except JobNotRestartable as refusal:
            if isinstance(refusal, JobChanged):  # so that the next launch can offer them
                with runner.owner.fenced():
                    steps.save_unaccepted_changes(runner.row.pk, refusal.changes)
            raise Failed(refusal, final=True) from None  # a fallback would take it for a failure of the work

    definition = recorded | {name: fact.value for name, fact in facts.items()}
    if definition != recorded:
        with runner.owner.fenced():
            steps.save_definition(runner.row.pk, definition)
        checkpoint.definition = definition
