"""The jobs of the part that loads files. Three write to a table without a key, so that a doubled record shows."""

import time

from django import forms
from django.db import InterfaceError, OperationalError
from django.db.models import Sum

from batchadmin import (
    ChunkStep,
    CsvReader,
    CsvWriter,
    FileManifest,
    Job,
    JobStep,
    Retry,
    SourceField,
    Split,
    TargetField,
    TaskStep,
    forward,
    register,
)
from batchadmin.models import Amendment, Reject
from jobs.models import Payment, Receipt
from jobs.samples import write_receipts
from tests.chaos.rounds import Scenario
from tests.sandbox.models import Entry
from tests.support import reader_of, write_entries

RECORDS = 3000
_ADDED = [number for number in range(1, RECORDS + 1) if number % 999 and number not in (701, 1401, 2101, 2801)]
PLAIN_ENTRIES = [*(number for number in _ADDED if number % 10), sum(_ADDED)]


def add_up(item, run):
    if item["number"] == 1:
        time.sleep(run.params["first_chunk_seconds"])
    run.job_context["total"] = run.job_context.get("total", 0) + item["number"]
    return item["number"] if item["number"] % 10 else None


def write_all_but_some(numbers, run):
    write_entries(numbers, run)
    if any(number % 700 == 1 and number > 1 for number in numbers):
        raise ValueError("This makes the chunk narrow.")


def store_total(run):
    Entry.objects.create(number=run.job_context["total"])


plain = register(
    Job(
        "plain",
        identity={"manifest_id": forms.CharField()},
        options={"source": SourceField(), "first_chunk_seconds": forms.FloatField(initial=0)},
        manifest=FileManifest("manifest_id", "source"),
        steps=[
            ChunkStep("load", reader=CsvReader(Entry), processor=add_up, writer=write_all_but_some, skip=ValueError),
            TaskStep("total", store_total),
        ],
    )
)

split = register(
    Job(
        "split",
        identity=plain.identity,
        options={"source": SourceField(), "target": TargetField()},
        steps=[
            Split(
                "all",
                [
                    JobStep("up", plain, parameters=forward("manifest_id", "source", "chunk_size", "max_rejects")),
                    ChunkStep(
                        "down",
                        reader=reader_of(range(-RECORDS, 0)),
                        writer=write_entries,
                        retry=Retry((OperationalError, InterfaceError), tries=4, delay=0.05),
                    ),
                    ChunkStep(
                        "export",
                        reader=reader_of([{"n": number, "text": "£é漢" * 9} for number in range(RECORDS)]),
                        writer=CsvWriter(["n", "text"], bom=True),
                    ),
                ],
            )
        ],
    )
)


def scenarios(folder, target):
    (folder / "numbers.csv").write_text(
        "number\n" + "".join(f"{n if n % 999 else 'x'}\n" for n in range(1, RECORDS + 1))
    )
    write_receipts(folder / "receipts.csv", RECORDS, bad_records=[77, 2222])
    (folder / "amended.csv").write_bytes(
        (folder / "receipts.csv").read_bytes().replace(b"EUR", b"CHF").replace(b"00007", b"x0007")
    )
    for name, cents in (("spent", 10), ("spent-again", 20)):
        (folder / f"{name}.csv").write_text(
            "supplier,amount\n" + "".join(f"S{n},{n}.{cents}\n" for n in range(RECORDS))
        )

    def run(job, source, *rest, manifest_id="A"):
        return [
            "runjob",
            job,
            f"manifest_id={manifest_id}",
            f"source={folder / source}.csv",
            "chunk_size=150",
            "max_rejects=9",
            *rest,
        ]

    correcting = ["--corrects", "A", "--amend"]
    return [
        Scenario("plain", run("plain", "numbers")),
        Scenario("partitioned", run("partitioned", "numbers")),
        Scenario("nested, with an export", run("close_day", "receipts", f"target={target}")),
        Scenario("split, with an export", run("split", "numbers", f"target={target}")),
        Scenario(
            "correction that amends",
            run("import_receipts", "amended", *correcting, "--missing", "keep", manifest_id="B"),
            before=run("import_receipts", "receipts"),
        ),
        Scenario(
            "correction that replaces",
            run("import_payments", "spent-again", *correcting, manifest_id="B"),
            before=run("import_payments", "spent"),
        ),
    ]


def outcome(out):
    return {
        "entries": sorted(Entry.objects.values_list("number", flat=True)),
        "receipts": sorted(Receipt.objects.values_list()),
        "payments": sorted(Payment.objects.values_list("manifest_id", "record", "amount")),
        "total paid": Payment.objects.aggregate(Sum("amount")),
        "rejects": sorted(Reject.objects.values_list("step__step_name", "record", "text")),
        "amendments": sorted(Amendment.objects.values_list("kind", "key")),
        "files": {path.name: path.read_bytes() for path in out.iterdir()},
    }
