"""The corrections and syncs of the campaign, with what each must leave."""

import os
import signal
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal

from django import forms
from django.conf import settings
from django.dispatch import receiver

from batchadmin import ChunkStep, CsvReader, FileManifest, Job, ModelWriter, SourceField, Sync, register, signals
from tests.sandbox.models import StockItem, StockMovement

ROWS = 1000
CHUNK_SIZE = 25
BEGAN_WRITING = settings.BATCHADMIN_HOME / "began-writing"
DIE_AFTER_STEP = settings.BATCHADMIN_HOME / "die-after-step"


def _skus(last_digit):
    return {f"S{number:05}" for number in range(last_digit, ROWS, 10)}


CHANGED = _skus(1)
LACKING = _skus(2)
RETURNING = _skus(3)
STILL_AWAY = _skus(4)
SWITCHED_OFF = _skus(5)  # by a person, so no sync may switch them on
ADDED = {f"{sku}a" for sku in _skus(6)}
TENTH = ROWS // 10

FIRST = [(f"S{number:05}", Decimal(f"{number}.10")) for number in range(ROWS)]


def _without(skus, records):
    return [(sku, price) for sku, price in records if sku not in skus]


def _mended(records):
    kept = [(sku, price + 1 if sku in CHANGED else price) for sku, price in _without(LACKING, records)]
    return sorted(kept + [(sku, Decimal("5.55")) for sku in ADDED])


def note_writing(item, run):
    """Nothing in the database shows how far an atomic step has come."""
    if not run.is_dry_run:
        BEGAN_WRITING.touch()
    return item


@receiver(signals.step_finished)
def die_once_if_asked(**kwargs):
    """A random kill seldom lands between the last step's commit and the end of its execution."""
    if DIE_AFTER_STEP.exists():
        DIE_AFTER_STEP.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def _register(name, writer, **options):
    step = ChunkStep("load", reader=CsvReader(writer.model), writer=writer, chunk_size=CHUNK_SIZE, **options)
    identity = {"manifest_id": forms.CharField()}
    manifest = FileManifest("manifest_id", "source")
    return register(Job(name, identity=identity, options={"source": SourceField()}, manifest=manifest, steps=[step]))


def _syncing(**what):
    sync = Sync(StockItem.objects.all(), max_missing=0.5, **what)
    return ModelWriter(StockItem, key="sku", provenance="manifest_id", update=["price"], sync=sync)


keyed = _register("keyed_stock", ModelWriter(StockItem, key="sku", provenance="manifest_id"))
keyless = _register("keyless_stock", ModelWriter(StockMovement, provenance="manifest_id"))
marking = _register("marking_sync", _syncing(mark={"active": False}))
deleting = _register("deleting_sync", _syncing(delete=True), processor=note_writing, atomic=True)


@dataclass(frozen=True)
class Change:
    name: str
    job: Job
    earlier: list[list]  # the records of the loads that run first, undisturbed
    records: list
    archived: dict[str, int]  # how many entries of each kind the change leaves
    archived_by_undo: dict[str, int]
    flags: list[str] = field(default_factory=list)
    switched_off: set[str] = field(default_factory=set)
    marked: set[str] = field(default_factory=set)  # the rows that have a sync's mark afterwards

    @property
    def step(self):
        return self.job.steps[0]

    @property
    def model(self):
        return self.step.writer.model

    @property
    def expected_rows(self):
        return Counter(self.records + [(sku, price) for sku, price in FIRST if sku in self.marked])


# Of two equal rows, the correction has one where the sku is in RETURNING, and both where it is in STILL_AWAY.
_PAIRS = [(sku, price) for sku, price in FIRST if sku in RETURNING | STILL_AWAY]

CHANGES = [
    Change(
        "keyed correction",
        keyed,
        earlier=[FIRST],
        records=_mended(FIRST),
        flags=["--corrects", "0", "--amend", "--missing", "remove"],
        archived={"amended": TENTH, "removed": TENTH},
        archived_by_undo={"removed": TENTH, "restored": 2 * TENTH},
    ),
    Change(
        "keyless correction",
        keyless,
        earlier=[FIRST + _PAIRS],
        records=_mended(FIRST + _without(RETURNING, _PAIRS)),
        flags=["--corrects", "0", "--amend"],
        archived={"removed": 3 * TENTH},
        archived_by_undo={"removed": 2 * TENTH, "restored": 3 * TENTH},
    ),
    Change(
        "marking sync",
        marking,
        earlier=[FIRST, _without(RETURNING | STILL_AWAY, FIRST)],
        records=_mended(_without(STILL_AWAY, FIRST)),
        switched_off=SWITCHED_OFF,
        marked=LACKING | STILL_AWAY,
        archived={"amended": TENTH, "marked": TENTH, "unmarked": TENTH},
        archived_by_undo={"removed": TENTH, "restored": 3 * TENTH},
    ),
    Change(
        "deleting atomic sync",
        deleting,
        earlier=[FIRST],
        records=_mended(FIRST),
        archived={"amended": TENTH, "removed": TENTH},
        archived_by_undo={"removed": TENTH, "restored": 2 * TENTH},
    ),
]
