"""A table of orders that have lines and tags, and a job that loads it from a file of JSON texts."""

import json

import pytest
from django.db import models

from batchadmin import ChunkStep, CsvReader, FileManifest, ModelWriter, launch, register
from tests.support import file_job

TAGS = [1, 2, 3]


def order(number, *skus, **values):
    """A line is a dict, or only its sku."""
    lines = [{"sku": sku, "price": "1.00"} if isinstance(sku, str) else sku for sku in skus]
    return {"number": number, "lines": lines, **values}


def tagged(number, *tags, **values):
    return {"number": number, "tags": list(tags), **values}


class Orders:
    def __init__(self, make_model, csv_file):
        self.make_model, self._csv_file = make_model, csv_file

    def define(self, *, fields=None, meta=None, line=None, line_meta=None, step=None, edit=lambda item: item, **writer):
        """`fields` and `line` have more attributes for the two models. `edit` is the rest of the processor."""
        self.Tag = self.make_model({"verbose_name": "tag"})
        self.Tag.objects.bulk_create(self.Tag(pk=pk) for pk in TAGS)
        self.Order = self.make_model(
            meta,
            **{
                "number": models.CharField(max_length=10, unique=writer.get("key", "number") == "number"),
                "note": models.CharField(max_length=20, default="", blank=True),
                "manifest": models.CharField(max_length=20, default="", blank=True),
                "tags": models.ManyToManyField(self.Tag),
                **(fields or {}),
            },
        )
        self.Line = self.make_model(
            line_meta,
            **{
                "order": models.ForeignKey(self.Order, models.CASCADE, related_name="lines"),
                "sku": models.CharField(max_length=5),
                "price": models.DecimalField(max_digits=9, decimal_places=2),
                "shipped": models.BooleanField(default=False),
                **(line or {}),
            },
        )
        self.Link = self.Order.tags.through
        load = ChunkStep(
            "load",
            reader=CsvReader(fields={"text": models.TextField()}),
            processor=lambda item, run: edit(json.loads(item["text"])),
            writer=ModelWriter(
                self.Order, **{"key": "number", "provenance": "manifest", "children": "lines", **writer}
            ),
            **(step or {}),
        )
        self.job = register(
            file_job(load, manifest=FileManifest(id="manifest_id", source="source", same_bytes="allow"))
        )
        return self

    def file(self, manifest_id, *items):
        cells = ['"' + json.dumps(item).replace('"', '""') + '"' for item in items]
        return self._csv_file(*cells, header="text", name=f"{manifest_id}.csv")

    def load(self, manifest_id, *items, **options):
        return launch(self.job, manifest_id=manifest_id, source=self.file(manifest_id, *items), **options)

    def lines(self, name="sku"):
        return {each.number: [getattr(line, name) for line in each.lines.order_by("pk")] for each in self._all()}

    def tags(self):
        field = self.Order.tags.field
        links = self.Link.objects.order_by(field.m2m_reverse_name()).values_list(field.m2m_reverse_name(), flat=True)
        return {each.number: list(links.filter(**{field.m2m_field_name(): each})) for each in self._all()}

    def _all(self):
        return self.Order.objects.order_by("pk")

    def everything(self):
        return [list(model.objects.order_by("pk").values()) for model in (self.Order, self.Line, self.Link)]


@pytest.fixture
def orders(make_model, csv_file):
    return Orders(make_model, csv_file).define
