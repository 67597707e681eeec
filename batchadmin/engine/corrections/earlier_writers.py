"""Refuses a correction that cannot find the rows which it corrects, because a deploy has changed the writer."""

from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.repository import writers
from batchadmin.ways_forward import ByHand


def refuse_if_rows_cannot_be_found(comparison: Comparison) -> None:
    """A migration may have renamed the column or filled it in, so the table has the last word."""
    step = comparison.step
    rows = step.chunk_writer.manifest_rows
    if rows is None:
        return
    for summary in comparison.ancestors:
        recorded = (writers.by_step(summary) or {}).get(step.name)
        fact = writers.first_difference(recorded, rows.definition)
        if fact and not rows.count(comparison.ancestor_ids):
            comparison.refuse(
                f"The writer of step {step.name} had another {fact} when {comparison.name_of(summary)} ran, and no "
                "row has that manifest's id as its provenance. Its rows would stay beside the corrected ones.",
                [
                    ByHand("fill in the provenance of its rows"),
                    ByHand("delete its rows yourself, and launch the input as a new instance"),
                ],
            )
            return
