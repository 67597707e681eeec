"""Writers that change stored rows. Each step adds to its own digit of the price, so a second update shows."""

import json
from decimal import Decimal

from django import forms
from django.db.models import F

from batchadmin import ChunkStep, CsvReader, FileManifest, Job, ModelWriter, QuerySetReader, SourceField, register
from batchadmin.models import Amendment, StepExecution
from tests.chaos.rounds import Rounds, Scenario
from tests.chaos.workers import FatalCommit
from tests.sandbox.models import StockItem

SKUS = [f"S{number:03}" for number in range(300)]
REPRICED = set(SKUS) - set(SKUS[::3])
ADDED_BY_STEP = {"from_a_file": 1, "by_save": 10, "by_range": 100, "by_model_writer": 1000}


def save_each(items, run):
    for item in items:
        item.price += ADDED_BY_STEP["by_save"]
        item.save()


def update_range(items, run):
    items.update(price=F("price") + ADDED_BY_STEP["by_range"])


def raise_price(item, run):
    return {"sku": item.sku, "price": item.price + ADDED_BY_STEP["by_model_writer"]}


_rows = StockItem.objects.all()
_updating = ModelWriter(StockItem, key="sku", provenance="manifest_id", update=["price"])
reprice = register(
    Job(
        "reprice",
        identity={"manifest_id": forms.CharField()},
        options={"source": SourceField()},
        manifest=FileManifest("manifest_id", "source"),
        steps=[
            ChunkStep("from_a_file", reader=CsvReader(StockItem), writer=_updating),
            ChunkStep("by_save", reader=QuerySetReader(_rows), writer=save_each),
            ChunkStep("by_range", reader=QuerySetReader(_rows, ranges=True), writer=update_range),
            ChunkStep("by_model_writer", reader=QuerySetReader(_rows), processor=raise_price, writer=_updating),
        ],
    )
)


def times_added(step):
    """By sku, how often that step has updated the row."""
    return {sku: int(price) // ADDED_BY_STEP[step] % 10 for sku, price in _rows.values_list("sku", "price")}


class Updates(Rounds):
    def scenarios(self):
        source = self.home / "prices.csv"
        source.write_text("sku,price\n" + "".join(f"{sku},{int(sku in REPRICED)}\n" for sku in SKUS))
        return [Scenario("updates", ["runjob", reprice.name, "manifest_id=A", f"source={source}", "chunk_size=30"])]

    def aimed_kills(self):
        for step in ADDED_BY_STEP:
            for goes_through in (False, True):
                yield FatalCommit(lambda step=step: any(times_added(step).values()), goes_through)

    def reset(self):
        super().reset()
        StockItem.objects.bulk_create(StockItem(sku=sku, price=0) for sku in SKUS)
        self.ids = dict(_rows.values_list("sku", "pk"))

    def check_so_far(self):
        self.require(dict(_rows.values_list("sku", "pk")) == self.ids, "rows were added, removed or replaced")
        for step in ADDED_BY_STEP:
            added = times_added(step)
            self.require(max(added.values()) <= 1, f"step {step} updated a row twice")
            updated = sorted(sku for sku in SKUS if added[sku])
            if step in ("by_save", "by_range"):
                counted = sum(StepExecution.objects.filter(step_name=step).values_list("write_count", flat=True))
                self.require(counted == len(updated), f"step {step} counted {counted} of {len(updated)} updates")
            else:
                self.check_archive(step, updated)

    def check_archive(self, step, updated):
        archived = []
        for key, *values in Amendment.objects.filter(step__step_name=step).values_list("key", "before", "after"):
            before, after = (Decimal(json.loads(each)["price"]) for each in values)
            archived.append((key, after - before))
        expected = [(sku, ADDED_BY_STEP[step]) for sku in updated]
        self.require(sorted(archived) == expected, f"the archive of step {step} differs from its updates")

    def check_result(self):
        self.check_so_far()
        expected = {sku: 1111 if sku in REPRICED else 1110 for sku in SKUS}
        self.require(dict(_rows.values_list("sku", "price")) == expected, "an update was lost")
