"""Plays one seeded series of loads, corrections, mends and undos on a plain job, and on one with another feature.

The feature must change neither what is refused nor what the table holds. Only a purge may get more refused.
`tests/taking_back/test_random_histories.py` holds the plain job to a reference. With HISTORY_SEEDS above 1, every
feature meets every kind of table.
"""

import os
import random
from functools import partial
from itertools import product

import pytest

from batchadmin import JobStep, Refusal, Sync, forward, launch, register, undo
from batchadmin.reconciliation.balance import balance_of
from batchadmin.repository import relatives
from batchadmin.testing.running import approve_requests
from tests.mending import Spreadsheet
from tests.support import deployed, make_job
from tests.taking_back.conftest import Books
from tests.taking_back.test_random_histories import failing_at_commit

SEEDS = int(os.environ.get("HISTORY_SEEDS", "1"))
OPERATIONS = 8


def syncing(**what):
    return lambda model: {"update": ["amount"], "sync": Sync(model.objects.all(), max_missing=1, **what)}


TABLES = {
    "keyed": {},
    "keyless": {"keyed": False},
    "updating": {"writer": lambda model: {"update": ["amount"]}},
    "marking": {"provenance": False, "writer": syncing(mark={"active": False})},
    "deleting": {"writer": syncing(delete=True)},
}
FEATURES = {
    "partitions": {"partitions": 3},
    "atomic": {"atomic": True},
    "parent": {},
    "approvals": {},
    "purge": {},
}
PAIRS = [
    ("partitions", "keyless"),
    ("partitions", "deleting"),
    ("atomic", "updating"),
    ("parent", "marking"),
    ("approvals", "keyed"),
    ("purge", "marking"),
]
if SEEDS > 1:
    PAIRS = list(product(FEATURES, TABLES))


class Player:
    """Each run may fail at a commit, and is then taken to its end."""

    def __init__(self, books, feature="", faults=None):
        self.books, self.faults = books, faults
        self.job = self.loader = books.job
        self.instances = {}
        if feature == "approvals":
            self.job = self.loader = deployed(books.job, approve_changes=True)
        if feature == "parent":
            step = JobStep("import", books.job, parameters=forward("manifest_id", "source", "max_rejects"))
            options = books.job.option_fields
            self.job = register(make_job(step, identity=books.job.identity, options=options, team="payroll"))

    def _to_its_end(self, start, restart):
        with failing_at_commit(self.faults.choice([0, 1, 2, 3]) if self.faults else 0):
            result = start()
        for _ in range(3):
            if result.status == "COMPLETED":
                return result
            assert approve_requests(result) or "InjectedFault" in str(result.error), result.error
            result = restart()
        pytest.fail("It never came to its end.")

    def _launch(self, job, name, **given):
        restart = partial(launch, job, manifest_id=name)
        self.instances[name] = self._to_its_end(partial(restart, **given), restart).instance

    def load(self, name, records, **options):
        self._launch(self.job, name, source=self.books.file(name, *records), max_rejects=99, **options)

    def mend(self, name, old):
        loaded = [self.instances[old], *relatives.below(self.instances[old])][-1]
        sheet = Spreadsheet.of(loaded)
        for number in sheet.numbers:
            sheet.type(number, {"amount": "7"})
        self._launch(self.loader, name, source=sheet.save(self.books.file(name)), mends=old)

    def undo(self, old):
        def take_back():
            return undo(self.instances[old], reason="Wrong file.", accept_unchecked=True)

        self._to_its_end(take_back, take_back)

    def table(self):
        return sorted(self.books.rows("code", "amount", "manifest", "active"))

    def attempt(self, operation, *arguments, **options):
        """Gives the refusal, if any."""
        before = self.books.everything()
        try:
            getattr(self, operation)(*arguments, **options)
        except Refusal as refusal:
            assert self.books.everything() == before
            return refusal
        return None


def next_operation(chance, name, loaded, has_provenance):
    """The name of a Player's method with its arguments, and its options."""
    codes = chance.sample("abcdefg", chance.randint(3, 6))
    records = [f"{code},{chance.choice([1, 1, 1, 2, 'bad'])}" for code in codes]
    kind = chance.choice(["load", "load", "correct", "correct", "mend", "undo", "undo"]) if loaded else "load"
    if kind == "load":
        return ["load", name, records], {}
    old = chance.choice([loaded[-1], loaded[-1], chance.choice(loaded)])
    if kind == "mend":
        return ["mend", name, old], {}
    if kind == "undo":
        return ["undo", old], {}
    missing = chance.choice(["remove", "remove", "keep"])
    return ["load", name, records], {"corrects": old, "amend": has_provenance, "missing": missing}


def play(plain, other, chance, seed, purge):
    """Gives the number of operations that were not refused."""
    loaded, done = [], 0
    for number in range(OPERATIONS):
        name = f"M{seed}-{number}"
        operation, options = next_operation(chance, name, loaded, bool(plain.loader.manifest_rows))
        print(operation, options)
        refusal = other.attempt(*operation, **options)
        if not (refusal and purge):
            expected = plain.attempt(*operation, **options)
            assert bool(refusal) == bool(expected), (refusal, expected)
        assert other.table() == plain.table()
        if not refusal:
            done += 1
            if operation[0] == "undo":
                loaded.remove(operation[1])
            else:
                loaded.append(name)
        if purge and chance.random() < 0.3:
            print("purge")
            purge(rejects=365)
    return done


@pytest.mark.parametrize(("feature", "table"), PAIRS)
def test_the_table_holds_what_the_plain_job_leaves(make_model, csv_file, purge, feature, table):
    for seed in range(SEEDS):
        chance = random.Random(f"{table} {feature} {seed}")
        plain = Player(Books(make_model, csv_file).define(**TABLES[table]))
        other = Player(Books(make_model, csv_file).define(**TABLES[table], **FEATURES[feature]), feature, chance)
        done = play(plain, other, chance, seed, purge if feature == "purge" else None)
        assert done > 1, "refusing everything would be no proof"
        assert all(balance_of(instance).balanced for instance in other.instances.values())
