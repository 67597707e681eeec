"""The work of a ChunkStep: what a correction or a sync does to the stored rows, and then its chunks or partitions."""

from contextlib import ExitStack

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.chunks import step_definitions
from batchadmin.engine.chunks.reject_limit import RejectLimit
from batchadmin.engine.chunks.runner import ChunkRunner
from batchadmin.engine.corrections import preparing
from batchadmin.engine.leases.stop_signals import Interruption
from batchadmin.engine.partitions.manager import PartitionManager
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.repository import step_history


def run_chunk_step(step: ChunkStep, runner: StepRunner, retrier: Retrier, interrupted: Interruption) -> None:
    run = runner.run
    history = step_history.history(run.instance_id)[step.name]
    partitions = PartitionManager.if_partitioned(step, runner, history, interrupted)
    has_one_reader = not (partitions and partitions.are_listed)  # with a list, each partition may read another table
    step_definitions.check_and_record(step, runner, has_begun=history.has_a_place, with_reader=has_one_reader)
    preparing.wait_for_table(step, runner)

    with ExitStack() as stack:
        comparison = stack.enter_context(preparing.judged(step, runner, history))
        if step.atomic:
            stack.enter_context(runner.as_one_transaction())
        if comparison:
            preparing.prepare(comparison, runner, history)
            comparison.close()
        if partitions:
            partitions.run()
            runner.complete(run.exit_code)
            return
        preparing.note_unchanged_records(step, run, history)
        limit = RejectLimit(step, runner, history)
        ChunkRunner(step, runner, retrier, history, limit, preparing.amendable_manifests(step, run)).run()
