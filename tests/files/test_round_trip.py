"""Our own exports read back to the same values."""

from datetime import date
from decimal import Decimal

import pytest
from django.db import models

from batchadmin import ChunkStep, CsvWriter, FileReader, JsonLinesWriter, TargetField, XlsxWriter, launch
from batchadmin.models import Export
from tests.files.support import receipts
from tests.support import HEADER, file_job, make_job, reader_of

FIELDS = {
    "name": models.TextField(blank=True),
    "amount": models.DecimalField(max_digits=9, decimal_places=3),
    "day": models.DateField(null=True),
    "data": models.BinaryField(null=True, editable=True),
}
NAMES = ["+44 20", "@Home", "- refund", "=1+1", "'=1", "''@", "'plain", '="0012"', " padded ", "\\N", "\tx", "name"]
NAMES += ["a,1.000,,\nb,2.000,,"]
ITEMS = [{"name": name, "amount": Decimal("-1.200"), "day": date(2026, 2, 1), "data": b"ab"} for name in NAMES]
ITEMS.append({"name": "Total", "amount": sum(item["amount"] for item in ITEMS), "day": None, "data": None})

WRITERS = {
    "CSV": lambda names: CsvWriter(names),
    "CSV for Excel": lambda names: CsvWriter(names, bom=True),
    "CSV without the escape": lambda names: CsvWriter(names, escape_formulas=False),
    "JSON Lines": JsonLinesWriter,
    "xlsx": XlsxWriter,
}


def exported(writer, tmp_path):
    job = make_job(ChunkStep("write", reader=reader_of(ITEMS), writer=writer), options={"target": TargetField()})
    assert launch(job, target=tmp_path / "export").error is None
    return (tmp_path / "export").read_bytes()


def read_back(files, content, **options):
    items = []
    job = file_job(ChunkStep("load", reader=FileReader(fields=FIELDS), writer=lambda chunk, run: items.extend(chunk)))
    files.loads(content, job, **options)
    return items


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_an_export_is_known_by_its_digest(files, tmp_path, writer):
    assert read_back(files, exported(writer(list(FIELDS)), tmp_path)) == ITEMS


def test_another_sites_export_can_be_declared_to_be_ours(files, tmp_path):
    content = exported(CsvWriter(list(FIELDS)), tmp_path)
    Export.objects.all().delete()
    assert read_back(files, content, own_export=True) == ITEMS


def test_receipts_that_are_exported_and_imported_again_are_all_present(files, tmp_path):
    content = f"{HEADER}\nG1,Harbour,2026-03-01,1.00,EUR,+44 20 7946 0000\nG2,@Home,2026-03-02,-20.00,EUR,'- refund"
    files.loads(content, "import_receipts")
    assert receipts("note") == ["+44 20 7946 0000", "'- refund"]  # another's apostrophe is its own
    launch("export_receipts", manifest_id="M1", target=tmp_path / "out.csv")
    assert files.loads((tmp_path / "out.csv").read_bytes(), "import_receipts").steps[1].present == 2
