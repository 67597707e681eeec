"""The rows of an import and its corrections, as a queryset for an export."""

from collections.abc import Sequence

from django.db.models import Q, QuerySet

from batchadmin.definition.job import Job
from batchadmin.errors import InvalidJobDefinition, ManifestUndone, Purged, WriterChanged
from batchadmin.items.tables.fetch import Key, any_of
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import loads, manifests, writers
from batchadmin.repository.models import Checkpoint, Manifest
from batchadmin.ways_forward import ByHand, OpenInstance, Restart


def rows_of(
    job: Job, manifest_ids: Sequence[str], step: str | None, *, with_shared: bool, for_undo: bool = False
) -> QuerySet:
    step, rows = _table_of(job, step)
    found = [manifest for manifest_id in manifest_ids for manifest in manifests.with_id([job], manifest_id)]
    chains = {chain[0].pk: chain for chain in map(manifests.chain, found)}.values()
    members = [manifest for chain in chains for manifest in chain]
    for manifest in members:
        summary = manifest.instance.summary
        if summary.undo_id and not summary.is_undone and not for_undo:
            raise ManifestUndone(
                f"Manifest {manifest} is being undone.",
                [Restart(summary.undo_id, wording="finish instance {instance} first")],
            )
    if members and not manifests.standing(members):
        raise ManifestUndone(f"Manifest {members[-1]} was undone, so it has no rows.", [OpenInstance(members[-1].pk)])
    for chain in chains:
        cause = writers.why_rows_cannot_be_found(job, step, rows, manifests.standing(chain))
        if cause:
            raise WriterChanged(cause, [ByHand("fill in the provenance of all its rows")])
    stamped = rows.stamped_by(sorted({*manifest_ids, *(each.manifest_id for each in members)}))
    shared = []
    if with_shared and rows.has_natural_key:
        shared = [key for chain in chains for key in _shared_rows(rows, manifests.standing(chain), stamped)]
    if shared:
        return rows.all_rows().filter(stamped | any_of(rows.model, rows.primary_key, shared))
    return rows.all_rows().filter(stamped)


def _table_of(job: Job, step: str | None) -> tuple[str, TableRows]:
    """With the name of the step that writes it."""
    tables = {each.name: each.chunk_writer.table_rows for each in job.chunk_steps if step in (None, each.name)}
    with_provenance = [(name, rows) for name, rows in tables.items() if rows and rows.target.provenance]
    if len(with_provenance) != 1:
        raise InvalidJobDefinition(
            f"rows_of() needs exactly one writer that has a provenance, and found {len(with_provenance)} in "
            f"{job.name}; give it the name of one step whose ModelWriter has provenance=."
        )
    return with_provenance[0]


def _shared_rows(rows: TableRows, chain: list[Manifest], stamped: Q) -> list[Key]:
    """The primary keys of the rows that the chain brought, but that carry another manifest's provenance."""
    _refuse_if_purged(rows, chain)
    chain_loads = loads.of_instances(rows.table, [each.pk for each in chain])
    if len(chain) == 1 and _still_has_all_its_rows(rows, chain[0], chain_loads):
        return []
    shared: list[Key] = []
    with loads.keys_brought(rows, chain_loads) as brought:
        for keys in brought.pages():
            found = rows.primary_keys_of(keys)
            if found:
                others = rows.all_rows().filter(any_of(rows.model, rows.primary_key, found)).exclude(stamped)
                shared += others.values_list(*rows.primary_key)
    return shared


def _still_has_all_its_rows(rows: TableRows, manifest: Manifest, own: list[loads.Load]) -> bool:
    """A quick test that spares a usual export a look-up of each key. The count covers later loads that were purged."""
    if not own or any(load.met_stored_rows for load in own):
        return False
    later = Checkpoint.objects.filter(pk__gt=own[0].row.pk, amended_count__gt=0)
    if later.filter(definition__writer_table=rows.table).exists():
        return False
    return sum(load.row.write_count or 0 for load in own) == rows.count([manifest.manifest_id])


def _refuse_if_purged(rows: TableRows, chain: list[Manifest]) -> None:
    for manifest in chain:
        summary = manifest.instance.summary
        if not loads.has_lost_its_keys(summary):
            continue
        if rows.count([manifest.manifest_id]) + summary.rejected < summary.records:  # or every record has its own row
            raise Purged(
                f"The history of manifest {manifest} was purged, so there is no way to tell which rows it shares with "
                "other manifests; select the rows in another way."
            )
