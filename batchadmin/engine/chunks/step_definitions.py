"""What a chunk step's checkpoint records of the step's definition, because its cursor and counts depend on it.

The names of these facts are stored.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from django.db import models

from batchadmin.definition.steps import ChunkStep
from batchadmin.engine.steps.run import Run
from batchadmin.errors import JobNotRestartable
from batchadmin.items.files.writer import CsvWriter
from batchadmin.items.tables.reader import QuerySetReader
from batchadmin.items.tables.traits import table_exists
from batchadmin.items.tables.writer import WRITER_PROVENANCE, WRITER_TABLE, ModelWriter

READER_TABLE = "reader_table"

_LABELS = {
    READER_TABLE: "the reader's table",
    "reader_key": "the reader's key",
    WRITER_TABLE: "the writer's table",
    WRITER_PROVENANCE: "the writer's provenance",
    "writer_key": "the writer's key",
    "escape_formulas": "the writer's escape_formulas",
}


@dataclass(frozen=True)
class Fact:
    value: str
    could_be_renamed_from: Callable[[str], bool] = lambda recorded: False


def of_reader(step: ChunkStep, run: Run) -> dict[str, Fact]:
    if not isinstance(step.reader, QuerySetReader):
        return {}
    rows = step.reader.rows(run)
    return {READER_TABLE: _table(rows.model, rows.database), "reader_key": _columns(rows.model, rows.key_fields)}


def of_writer(step: ChunkStep, run: Run) -> dict[str, Fact]:
    writer = step.writer
    if isinstance(writer, CsvWriter):
        return {"escape_formulas": Fact(str(writer.escape_formulas))}
    if not isinstance(writer, ModelWriter):
        return {}
    provenance = [writer.provenance] if writer.provenance else []
    facts = {
        WRITER_TABLE: _table(writer.model, writer.database),
        WRITER_PROVENANCE: _columns(writer.model, provenance),
    }
    if writer.update or run._corrects:  # these compare each record's key with the keys that came before
        facts["writer_key"] = _columns(writer.model, list(writer.key))
    return facts


def has_reader(recorded: Mapping[str, str]) -> bool:
    return READER_TABLE in recorded


def compare(recorded: Mapping[str, str], facts: Mapping[str, Fact], step: str) -> list[str]:
    """Refuses a change, or describes it if it may be only a new name. A fact that one side lacks proves nothing."""
    renamings = []
    for name, fact in facts.items():
        before = recorded.get(name, fact.value)
        if before == fact.value:
            continue
        change = f"{step} is partway through, and {_LABELS[name]} has changed from {before or 'none'} to "
        change += fact.value or "none"
        if not fact.could_be_renamed_from(before):
            raise JobNotRestartable(
                f"{change}, so records could be lost or doubled; put the step back as it was until this instance "
                "ends, or abandon the instance, which keeps what it has committed."
            )
        renamings.append(f"{change}; that is safe only if a migration has renamed it.")
    return renamings


def _table(model: type[models.Model], alias: str) -> Fact:
    return Fact(model._meta.db_table, lambda recorded: not table_exists(alias, recorded))


def _columns(model: type[models.Model], fields: list[models.Field]) -> Fact:
    columns = [str(field.column) for field in fields]
    existing = {field.column for field in model._meta.concrete_fields}

    def could_be_renamed_from(recorded: str) -> bool:
        before = recorded.split(", ") if recorded else []
        if len(before) != len(columns):
            return False
        return all(old == new or old not in existing for old, new in zip(before, columns, strict=True))

    return Fact(", ".join(columns), could_be_renamed_from)
