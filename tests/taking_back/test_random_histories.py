"""Plays seeded series of loads, failures, restarts, corrections, mends, syncs, undos, purges and outside edits.

After each operation the table equals the reference's, or the operation was refused and changed nothing.
"""

import itertools
import os
import random
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import models

from batchadmin import Refusal, Sync, launch, undo
from batchadmin.engine.steps.hooks import before_each_commit
from batchadmin.models import InstanceSummary
from batchadmin.reconciliation.balance import balance_of
from batchadmin.repository.purging import KINDS
from batchadmin.retention import purge
from batchadmin.testing import InjectedFault
from tests.mending import Spreadsheet
from tests.support import TESTER
from tests.taking_back.books_with_lists import BooksWithLines, BooksWithTags
from tests.taking_back.conftest import Books
from tests.taking_back.reference import BAD, Kind, Load, play

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow]

SEEDS = int(os.environ.get("HISTORY_SEEDS", "4"))
OPERATIONS = 30
CODES = "abcde"
KINDS_OF_BOOKS = {"": Books, "lines": BooksWithLines, "tags": BooksWithTags}
TABLES = {
    "keyed": Kind(),
    "keyed without provenance": Kind(provenance=False),
    "keyless": Kind(keyed=False),
    "updating": Kind(updates=True),
    "marking": Kind(provenance=False, updates=True, sync="mark"),
    "deleting": Kind(updates=True, sync="delete"),
    "with lines": Kind(lists="lines"),
    "with lines, saved": Kind(lists="lines", save=True),
    "with lines, keyless": Kind(lists="lines", keyed=False),
    "with lines, deleting": Kind(lists="lines", updates=True, sync="delete"),
    "with tags": Kind(lists="tags"),
    "with tags, saved and marking": Kind(lists="tags", save=True, provenance=False, updates=True, sync="mark"),
    "with tags, deleting": Kind(lists="tags", updates=True, sync="delete"),
}


@contextmanager
def failing_at_commit(number):
    commits = itertools.count(1)

    def fail(run, progress):
        if next(commits) == number:
            raise InjectedFault

    with before_each_commit(fail):
        yield


class History:
    def __init__(self, books, kind, seed):
        self.kind, self.random = kind, random.Random(seed)
        self.loads, self.events, self.log = [], [], []
        self.primary_keys = {}
        self.tally = Counter()
        self.is_untouched = True  # by edits and purges, which may rightly get an undo refused
        self.new_amounts = itertools.count(100)
        numbered = {"fields": {"record": models.IntegerField()}, "read": {"record_number": "record"}}
        self.books = books(
            keyed=kind.keyed, provenance=kind.provenance, writer=self._writer, **{} if kind.keyed else numbered
        )

    def _writer(self, model):
        arguments = {"save": self.kind.save}
        if self.kind.updates:
            arguments["update"] = ["amount", self.kind.lists] if self.kind.lists else ["amount"]
        if self.kind.sync:
            what = {"mark": {"active": False}} if self.kind.sync == "mark" else {"delete": True}
            arguments["sync"] = Sync(model.objects.all(), max_missing=0.8, **what)
        return arguments

    def step(self):
        operations = {
            self.load: 5,
            self.correct: 5,
            self.mend: 5,
            self.undo: 6,
            self.restart: 2,
            self.edit: 1,
            self.purge: 0.2,
        }
        (operation,) = self.random.choices(list(operations), list(operations.values())) if self.loads else [self.load]
        before = self.books.everything(), InstanceSummary.objects.count()
        try:
            operation()
            self.tally[operation.__name__] += 1
        except Refusal as refusal:
            self.log.append(f"  refused: {refusal}")
            assert (self.books.everything(), InstanceSummary.objects.count()) == before
        self.compare()

    def compare(self):
        expected = play(self.kind, self.events).rows
        stored = self.books.everything()
        assert sorted(map(self._of_stored, stored)) == sorted(map(self._of_reference, expected))
        by_name = {self._name_of_stored(row): row["id"] for row in stored}
        for row in expected:
            name = row.code if self.kind.keyed else row.inserted_by
            assert self.primary_keys.setdefault(row.inserted_by, by_name[name]) == by_name[name]

    def _name_of_stored(self, row):
        return row["code"] if self.kind.keyed else (row["manifest"], row["record"])

    def _of_stored(self, row):
        return row["code"], row["amount"], row["manifest"], row["active"]

    def _of_reference(self, row):
        return row.code, row.amount, row.manifest if self.kind.provenance else "", row.active

    def _records(self, like=()):
        """Few codes and amounts, so that inputs overlap, conflict and repeat themselves."""
        records = [record for record in like if self.random.random() < 0.7]
        if records and self.random.random() < 0.4:
            records.append(self.random.choice(records))
        for _ in range(self.random.randint(0 if records else 1, 3 if records else 6)):
            amount = self.random.choice([1, 1, 1, 1, 2, 2, 3, BAD])
            records.insert(self.random.randint(0, len(records)), (self.random.choice(CODES), amount))
        return records

    def load(self):
        like = self.loads[-1].records if self.loads and self.kind.sync else ()
        self._launch(Load(f"M{len(self.log)}", self._records(like)), max_rejects=99)

    def correct(self):
        old = self.random.choice(self.loads)
        last = self._last_of_chain(old)
        missing = self.random.choice(["remove", "remove", "remove", "keep", None])
        load = Load(f"M{len(self.log)}", self._records(old.records), last, missing)
        limit = self.random.choice([{}, {}, {}, {"max_rejects": 0}])
        self._launch(load, corrects=old.id, amend=self.kind.provenance, missing=missing, **limit)

    def _last_of_chain(self, load):
        while later := [each for each in self.loads if each.corrects is load]:
            (load,) = later
        return load

    def mend(self):
        rejected = play(self.kind, self.events).rejected
        old = self.random.choice([each for each in self.loads if rejected.get(each.id)] or self.loads)
        self.log.append(f"download the rejects of {old.id}")
        sheet = Spreadsheet.of(old.instance)
        if self.is_untouched and old.id in rejected and not old.mends:
            assert set(sheet.numbers) == rejected[old.id]
        load = Load(f"M{len(self.log)}", [], self._last_of_chain(old), mends=old)
        for number in sheet.numbers:
            if load.records and self.random.random() < 0.2:
                sheet.delete(number)
                continue
            code = self.random.choice([sheet.values(number)[0][0], self.random.choice(CODES + "fg")])
            amount = self.random.choice([1, 2, 3, BAD])
            sheet.type(number, {"code": code, "amount": str(amount)})
            load.records.append((code, amount))
            load.numbers.append(number)
        self._launch(load, sheet, mends=old.id)

    def _launch(self, load, sheet=None, **options):
        self.log.append(f"{load.id} {load.records} {load.numbers} {options}")
        source = self.books.file(load.id, *(f"{code},{amount}" for code, amount in load.records))
        if sheet:
            sheet.save(source)
        with failing_at_commit(self.random.choice([0, 0, 0, 1, 2, 3, 4, 5])):
            result = launch(self.books.job, manifest_id=load.id, source=source, **options)
        replaced = load.corrects
        while replaced:
            replaced.is_finished, replaced = True, replaced.corrects
        load.instance = result.instance
        self.loads.append(load)
        self.events.append(("begin", load))
        if result.status != "COMPLETED" and not result.steps[0].read and (load.corrects or self.kind.sync):
            self._failed_as_asked(result)
            result = launch(self.books.job, manifest_id=load.id)  # it may have dealt with only some of the old rows
        self._note_progress(load, result)

    def restart(self):
        load = self.random.choice([each for each in self.loads if not each.is_finished] or self.loads)
        self.log.append(f"restart {load.id}")
        self._note_progress(load, launch(self.books.job, manifest_id=load.id))

    def _failed_as_asked(self, result):
        assert result.error.type == "InjectedFault", result.error

    def _note_progress(self, load, result):
        """Only a restart may fail on a record, since the table may have changed after the correction was judged."""
        position = result.steps[0].position
        self.log.append(f"  {result.status} at {position}, as instance {result.instance}")
        self.events.append(("store", load, load.committed, position))
        load.committed, load.is_finished = position, result.status == "COMPLETED"
        if not load.is_finished and not self.log[-2].startswith("restart"):
            self._failed_as_asked(result)

    def undo(self):
        standing = [each for each in self.loads if not each.is_undone] or self.loads
        load = self.random.choice([standing[-1], self.random.choice(standing)])
        self.log.append(f"undo {load.id}")
        unchecked = {"accept_unchecked": True} if self.kind.lists and not self.kind.keyed else {}
        try:
            with failing_at_commit(self.random.choice([0, 0, 1, 2, 3])):
                result = undo(load.instance, reason="Wrong file.", **unchecked)
        except Refusal:
            assert not self._is_last_word(load), "nothing came after it, so it can be undone"
            raise
        if result.status != "COMPLETED":
            self._failed_as_asked(result)
            assert undo(load.instance, reason="Again.", **unchecked).status == "COMPLETED"
        load.is_undone = load.is_finished = True

    def _is_last_word(self, load):
        standing = [each for _, each, *_ in self.events if isinstance(each, Load) and not each.is_undone]
        return self.is_untouched and load in standing and set(standing[standing.index(load) :]) == {load}

    def edit(self):
        stored = self.books.everything()
        if not stored:
            return
        row = self.random.choice(stored)
        change = self.random.choice(["delete", next(self.new_amounts), "deactivate" if row["active"] else "delete"])
        if change == "delete":
            self.books.delete(row["id"])
        elif change == "deactivate":
            self.books.model.objects.filter(pk=row["id"]).update(active=False)
        else:
            self.books.set_amount(row["id"], change)
        self.log.append(f"edit {self._name_of_stored(row)} {change}")
        self.events.append(("edit", self._name_of_stored(row), change))
        self.is_untouched = False

    def purge(self):
        self.log.append("purge")
        purge(dict.fromkeys(KINDS, timedelta(0)), TESTER, delete=True)
        self.is_untouched = False

    def check_reports(self):
        if not any(event[0] == "edit" for event in self.events):
            for load in self.loads:
                assert [step.gaps for step in balance_of(load.instance).steps if step.gaps] == [], load.id


@pytest.mark.parametrize("table", TABLES)
def test_the_table_holds_what_the_standing_inputs_would_have_left(make_model, csv_file, table):
    books = KINDS_OF_BOOKS[TABLES[table].lists](make_model, csv_file).define
    tally = Counter()
    for seed in range(SEEDS):
        history = History(books, TABLES[table], f"{table} {seed}")
        try:
            for _ in range(OPERATIONS):
                history.step()
            history.check_reports()
        except Exception as error:
            error.add_note("\n".join([f"Seed {seed}:", *history.log]))
            raise
        tally += history.tally
    assert all(tally[name] for name in ("load", "correct", "mend", "undo")), "refusing everything would be no proof"
