import pytest
from django.db import models

from batchadmin import ChunkStep, CsvReader, FileManifest, ModelWriter, launch, register
from tests.support import file_job


class Books:
    """A table of codes and amounts, and a job that loads it. A record is written as "code,amount"."""

    def __init__(self, make_model, csv_file):
        self.make_model, self._csv_file = make_model, csv_file

    def define(self, *, keyed=True, provenance=True, fields=None, meta=None, writer=None, read=None, **step):
        """`writer(model)` gives more arguments for the ModelWriter, and `read` has more for the reader."""
        self.model = self.make_model(
            meta,
            **{
                "code": models.CharField(max_length=20, unique=keyed),
                "amount": models.DecimalField(max_digits=9, decimal_places=2),
                "manifest": models.CharField(max_length=20, default="", editable=not provenance, blank=True),
                "active": models.BooleanField(default=True),
                **(fields or {}),
            },
        )
        arguments = {"key": "code" if keyed else None, "provenance": "manifest" if provenance else None}
        arguments |= writer(self.model) if writer else {}
        step = {"reader": CsvReader(self.model, **read or {}), "chunk_size": 2, **step}
        load = ChunkStep("load", writer=ModelWriter(self.model, **arguments), **step)
        manifest = FileManifest(id="manifest_id", source="source", same_bytes="allow")
        self.job = register(file_job(load, manifest=manifest))
        return self

    def file(self, manifest_id, *records, header="code,amount"):
        return self._csv_file(*records, header=header, name=f"{manifest_id}.csv")

    def load(self, manifest_id, *records, header="code,amount", **options):
        source = self.file(manifest_id, *records, header=header)
        return launch(self.job, manifest_id=manifest_id, source=source, **options)

    def rows(self, *names):
        found = self.model.objects.order_by("code", "pk").values_list(*names or ["code", "amount"])
        return [row if len(row) > 1 else row[0] for row in found]

    def everything(self):
        return list(self.model.objects.order_by("pk").values())

    def edit(self, code, /, **values):
        self.model.objects.filter(code=code).update(**values)

    def set_amount(self, pk, amount):
        self.model.objects.filter(pk=pk).update(amount=amount)

    def delete(self, pk):
        self.model.objects.filter(pk=pk).delete()


@pytest.fixture
def books(make_model, csv_file):
    return Books(make_model, csv_file).define


@pytest.fixture
def undoing_row_by_row(monkeypatch):
    monkeypatch.setattr("batchadmin.engine.undo.running.PAGE_SIZE", 1)
