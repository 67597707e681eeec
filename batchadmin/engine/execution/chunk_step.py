"""The work of a ChunkStep: its chunks or its partitions, and what a correction needs before and after them."""

from contextlib import nullcontext

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.chunks import step_definitions
from batchadmin.engine.chunks.reject_limit import RejectLimit
from batchadmin.engine.chunks.runner import ChunkRunner
from batchadmin.engine.corrections.earlier_rows import EarlierRows, amendable_manifests
from batchadmin.engine.leases.stop_signals import Interruption
from batchadmin.engine.partitions.manager import PartitionManager
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.repository import steps


def run_chunk_step(step: ChunkStep, runner: StepRunner, retrier: Retrier, interrupted: Interruption) -> None:
    run = runner.run
    history = steps.history(run.instance_id)[step.name]
    partitions = PartitionManager.if_partitioned(step, runner, history, interrupted)
    has_one_reader = not (partitions and partitions.are_listed)  # with a list, each partition may read another table
    step_definitions.check_and_record(step, runner, has_begun=history.has_a_place, with_reader=has_one_reader)

    earlier = EarlierRows.of(step, run)
    if earlier and not earlier.are_matched:
        earlier.remove_all(runner, step.size_in(run))
    lists_missing_rows = earlier is not None and earlier.are_matched

    if partitions:
        partitions.run()
    else:
        limit = RejectLimit(step, runner, history)
        chunks = ChunkRunner(step, runner, retrier, history, limit, amendable_manifests(step, run))
        with runner.as_one_transaction() if step.atomic else nullcontext():
            chunks.run(completes_step=not lists_missing_rows)

    if earlier and lists_missing_rows:
        earlier.list_missing(runner)
    if partitions or lists_missing_rows:
        runner.complete(run.exit_code)
