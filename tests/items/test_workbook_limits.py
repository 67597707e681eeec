"""Small workbooks that unpack to far too much are refused by a process that has little memory and time."""

import resource
import subprocess
import sys

import pytest

from batchadmin import launch
from batchadmin.models import JobInstance
from tests.conftest import ROOT
from tests.items.workbooks import number, row, shared, text, write_workbook

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.sqlite_only]

HEADER = row(text("supplier"), text("amount"))
RECORD = row(text("Acme"), number(1))
MIB = "x" * 2**20
MEMORY = 400 * 2**20
CPU_SECONDS = 30

EXCESSES = {
    "cells": ({"rows": [HEADER, "<row>", *["<c/>" * 1000] * 3000, "</row>"]}, "more than 16,384 columns"),
    "last-column": ({"rows": [HEADER, '<row><c r="XFE2"><v>1</v></c></row>']}, "more than 16,384 columns"),
    "styles": ({"more_styles": ['<xf numFmtId="0"/>' * 1000] * 1000}, "more than 131,072 styles"),
    "cell": (
        {"rows": [HEADER, '<row><c t="inlineStr"><is><t>', *[MIB] * 800, "</t></is></c></row>"]},
        "row of the workbook unpacks to more than 8 MiB",
    ),
    "shared-cell": ({"strings": ["<si><t>", *[MIB] * 100, "</t></si>"]}, "text of the workbook unpacks to more than"),
    "one-text-in-every-cell": (
        {"strings": [f"<si><t>_x0041_{MIB[:100_000]}</t></si>"], "rows": [HEADER, row(*[shared(0)] * 16_000)]},
        "more than 1,000,000 characters",
    ),
    "attribute": ({"rows": [HEADER, '<row x="', *[MIB] * 100, '"/>']}, "more than 8 MiB of XML besides its rows"),
    "nesting": ({"rows": [HEADER, "<row>", *["<a>" * 1000] * 2000]}, "more than 131,072 XML elements"),
    "between-rows": ({"rows": [HEADER, *["<a/>" * 1000] * 2000]}, "more than 100,000 XML elements"),
    "rows": ({"rows": [HEADER, *["<row/>" * 1000] * 5000]}, "more than 1,048,576 rows"),
    "names": ({"settings": "<definedName/>" * 1_000_000}, "more than 250,000 XML elements"),
    "format": ({"formats": ["[" * 100_000]}, "number format of more than 1,000 characters"),
    "entities": ({"prologue": '<!DOCTYPE a [<!ENTITY b "c">]>'}, "declares a document type"),
}


def cap_resources():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXCESSES)
def test_a_workbook_past_a_limit_is_refused_in_little_memory(child_environment, tmp_path, name):
    parts, cause = EXCESSES[name]
    source = write_workbook(tmp_path / "book.xlsx", **{"rows": [HEADER, RECORD], **parts})
    command = [sys.executable, ROOT / "manage.py", "runjob", "import_payments", "manifest_id=M", f"source={source}"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap_resources, timeout=300)
    assert cause in " ".join((done.stdout + done.stderr).split())
    assert done.returncode > 0 and not JobInstance.objects.exists()


def test_a_workbook_at_the_limits_of_a_spreadsheet_loads(tmp_path):
    widest = row(text("x" * 32_767), number(1), *["<c/>"] * 16_382)
    last = f'<row r="1048576">{text("Acme")}{number(2)}</row>'
    source = write_workbook(tmp_path / "book.xlsx", [HEADER, widest, last], more_styles=["<xf/>" * 65_490])
    assert launch("import_payments", manifest_id="M", source=source).steps[0].written == 2
