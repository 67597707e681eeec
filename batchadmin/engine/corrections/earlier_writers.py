"""Refuses a correction that cannot find the rows which it corrects, because a deploy has changed the writer."""

from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.repository import step_history, writers
from batchadmin.ways_forward import ByHand


def refuse_if_rows_cannot_be_found(comparison: Comparison) -> None:
    step = comparison.step
    rows = step.chunk_writer.manifest_rows
    if rows is None:
        return
    if step_history.has_changed_rows(comparison.run.instance_id, step.name):  # it found them, and began to remove them
        return
    cause = writers.why_rows_cannot_be_found(comparison.run.job, step.name, rows, comparison.ancestor_manifests)
    if cause:
        comparison.refuse(
            f"{cause} Its rows would stay beside the corrected ones.",
            [
                ByHand("fill in the provenance of all its rows"),
                ByHand("delete its rows yourself, and launch the input as a new instance"),
            ],
        )
