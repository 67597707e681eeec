"""What is stored, as literals, from the first release on. A failure here means that users' work would be misread.

Do not change a literal to make a test pass: keep reading the old form, and add a vector for the new one. Values are
reached through public names and the tables, so that moving code does not touch this file. Where a format is read
back, the test also puts the literal into the table, and has today's code go on from it.
"""

import csv
import hashlib
import json
import zlib
from base64 import b64decode
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from django import forms
from django.db import connection
from django.utils import timezone
from openpyxl import Workbook
from redis import Redis

from batchadmin import (
    ChunkStep,
    CsvReader,
    CsvWriter,
    Decision,
    ExternalStep,
    FileManifest,
    FileReader,
    FlowStep,
    Job,
    JobInstanceAlreadyComplete,
    JobStep,
    JsonLinesWriter,
    ManifestMismatch,
    ModelWriter,
    QueryManifest,
    QuerySetReader,
    SourceField,
    Split,
    Stop,
    Sync,
    TargetField,
    TaskStep,
    UndoRefused,
    XlsxWriter,
    launch,
    register,
    undo,
)
from batchadmin.engine.chunks.exports import draft_encryption
from batchadmin.models import (
    Action,
    Alert,
    Amendment,
    Checkpoint,
    DraftPiece,
    Export,
    Failure,
    InstanceSummary,
    Intent,
    JobExecutionContext,
    JobExecutionParameter,
    JobInstance,
    LedgerPage,
    Manifest,
    Partition,
    Preparation,
    Reject,
    RunLog,
    StepExecutionContext,
    SyncMark,
)
from batchadmin.testing import fail_at
from jobs.models import Payment, Receipt
from tests.conftest import ROOT
from tests.processes.conftest import (
    redis,  # noqa: F401
    worker,  # noqa: F401
)
from tests.sandbox.models import Entry, Specimen
from tests.support import Faulty, reader_of, receipt, wait_for

pytestmark = pytest.mark.django_db(transaction=True)

FIELDS = ["receipt_id", "store", "issued_on", "amount", "currency"]
HEADER = ",".join(FIELDS)


def do_nothing(*arguments):
    pass


class Collector:
    """A writer that fails once, at its second chunk, and keeps what it was given in the others."""

    def __init__(self, field):
        self.field, self.values, self.has_failed = field, [], False

    def __call__(self, items, run):
        if self.values and not self.has_failed:
            self.has_failed = True
            raise RuntimeError("a passing fault")
        self.values += [item[self.field] for item in items]


def file_job(*steps, name="load"):
    manifest = FileManifest(id="manifest_id", source="source")
    identity = {"manifest_id": forms.CharField(initial="M")}
    return register(Job(name, identity=identity, options={"source": SourceField()}, manifest=manifest, steps=steps))


def rows_job(reader, writer, *, is_pinned=False, membership_only=False, **arguments):
    manifest = QueryManifest(id="manifest_id", rows=reader, membership_only=membership_only) if is_pinned else None
    step = ChunkStep("read", reader=reader, writer=writer, chunk_size=2, **arguments)
    return register(
        Job("rows", identity={"manifest_id": forms.CharField(initial="M")}, manifest=manifest, steps=[step])
    )


def add_receipts(count):
    for number in range(1, count + 1):
        Receipt.objects.create(
            receipt_id=f"R{number}", store="Köln", issued_on=date(2026, 1, 31), amount="1.50", currency="EUR"
        )


def partition_cursors():
    """Cursors are compared as JSON, since the order of their keys means nothing and depends on the database."""
    checkpoints = Checkpoint.objects.filter(step__partition__isnull=False).order_by("pk")
    return [json.loads(checkpoint.cursor) for checkpoint in checkpoints]


@pytest.fixture(autouse=True)
def no_other_partition_processes(settings):
    settings.BATCHADMIN_PARTITION_PROCESSES = 1


def test_the_first_migration_is_the_released_one():
    migration = (ROOT / "batchadmin/migrations/0001_initial.py").read_bytes()
    assert hashlib.sha256(migration).hexdigest() == "b067e2c474d8da87e1ecb8496e7acf8e9266718c6e8bf73ac85f1581bfb8959d"


# Identity and contexts

PARAMETERS = {  # the field, what is given, the stored type and text, and what the job gets
    "text": (forms.CharField(), 'Köln "1"', "java.lang.String", 'Köln "1"', 'Köln "1"'),
    "whole": (forms.IntegerField(), "+07", "java.lang.Long", "7", 7),
    "ratio": (forms.FloatField(), "1e-7", "java.lang.Double", "1e-07", 1e-7),
    "flag": (forms.BooleanField(), "yes", "java.lang.Boolean", "true", True),
    "amount": (forms.DecimalField(), "100.50", "java.math.BigDecimal", "100.5", Decimal("100.5")),
    "day": (forms.DateField(), "2026-01-31", "java.time.LocalDate", "2026-01-31", date(2026, 1, 31)),
    "clock": (forms.TimeField(), "03:00", "java.time.LocalTime", "03:00:00", time(3)),
    "moment": (
        forms.DateTimeField(),
        "2026-01-31T04:00+01:00",
        "java.time.OffsetDateTime",
        "2026-01-31T03:00:00+00:00",
        datetime(2026, 1, 31, 3, tzinfo=UTC),
    ),
    "uuid": (forms.UUIDField(), "0" * 31 + "A", "java.util.UUID", "00000000-0000-0000-0000-00000000000a", UUID(int=10)),
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_parameters_type_and_text(name, manage):
    field, given, java_type, text, value = PARAMETERS[name]
    seen = []
    step = TaskStep("look", Faulty(lambda run: seen.append(run.params[name])))
    result = launch(register(Job("typed", options={name: field}, steps=[step])), **{name: given})
    stored = JobExecutionParameter.objects.filter(parameter_name=name)
    assert list(stored.values_list("parameter_type", "parameter_value", "identifying")) == [(java_type, text, "N")]

    stored.update(parameter_type=java_type, parameter_value=text)
    assert manage("batch", "restart", result.instance)[0] == 0
    assert (type(seen[1]), seen[1]) == (type(value), value)


@pytest.mark.parametrize(
    ("names", "job_key"),
    [
        ([], "4f53cda18c2baa0c0354bb5f9a3ecbe5"),
        (["text"], "14b330c5bdca23de14c430085d79b7ca"),
        (list(PARAMETERS), "27108b47800c9fe46847a7276577e769"),
    ],
)
def test_a_job_key(names, job_key):
    job = Job("keyed", identity={name: PARAMETERS[name][0] for name in names}, steps=[TaskStep("task", do_nothing)])
    given = {name: PARAMETERS[name][1] for name in names}
    launch(job, **given)
    assert JobInstance.objects.get().job_key == job_key
    assert JobExecutionParameter.objects.filter(identifying="Y").count() == len(names)
    with pytest.raises(JobInstanceAlreadyComplete):
        launch(job, **given)


CONTEXT = {
    "plain": [None, True, 1, 0.5, "é"],
    "day": date(2026, 1, 31),
    "clock": time(3, 4, 5, 6),
    "moment": datetime(2026, 1, 31, 3, tzinfo=UTC),
    "amount": Decimal("1.50"),
    "uuid": UUID(int=10),
    "pair": (1, ("a",)),
    "by_number": {1: "one"},
    "like_a_tag": {"$date": "no"},
}
CONTEXT_TEXT = (
    '{"plain":[null,true,1,0.5,"\\u00e9"],"day":{"$date":"2026-01-31"},"clock":{"$time":"03:04:05.000006"},'
    '"moment":{"$datetime":"2026-01-31 03:00:00+00:00"},"amount":{"$decimal":"1.50"},'
    '"uuid":{"$uuid":"00000000-0000-0000-0000-00000000000a"},"pair":{"$tuple":[1,{"$tuple":["a"]}]},'
    '"by_number":{"$dict":[[1,"one"]]},"like_a_tag":{"$dict":[["$date","no"]]}}'
)
LONG_CONTEXT_TEXT = '{"long":"' + "x" * 2500 + '"}'
CONTEXTS = {  # the value, and its two columns
    "typed": (CONTEXT, {"short_context": CONTEXT_TEXT, "serialized_context": None}),
    "long": (
        {"long": "x" * 2500},
        {"short_context": LONG_CONTEXT_TEXT[:2492] + " ...", "serialized_context": LONG_CONTEXT_TEXT},
    ),
}


@pytest.mark.parametrize(("context", "columns"), CONTEXTS.values(), ids=CONTEXTS)
def test_contexts_are_written_as_typed_json(context, columns):
    def fill(run):
        run.context.update(context)
        run.job_context.update(context)

    launch(Job("fill", steps=[TaskStep("fill", fill)]))
    assert StepExecutionContext.objects.values(*columns).get() == columns
    assert JobExecutionContext.objects.values(*columns).get() == columns


@pytest.mark.parametrize(("context", "columns"), CONTEXTS.values(), ids=CONTEXTS)
def test_contexts_are_read_from_typed_json(context, columns):
    seen = []
    job = Job("look", steps=[TaskStep("look", Faulty(lambda run: seen.append([{**run.context}, {**run.job_context}])))])
    launch(job)
    StepExecutionContext.objects.update(**columns)
    JobExecutionContext.objects.update(**columns)
    launch(job)
    assert repr(seen[1]) == repr([context, context])


# The kinds of step


class OwnTaskStep(TaskStep):
    pass


class OwnChunkStep(ChunkStep):
    pass


class OwnExternalStep(ExternalStep):
    pass


class OwnCsvReader(CsvReader):
    pass


class OwnQuerySetReader(QuerySetReader):
    pass


class OwnCsvWriter(CsvWriter):
    pass


class OwnModelWriter(ModelWriter):
    pass


def test_a_checkpoints_definition_and_table_count(csv_file, tmp_path, manage):
    writer = ModelWriter(Receipt, provenance="manifest_id", update=["amount"])
    load = ChunkStep("load", reader=FileReader(Receipt), writer=writer)
    rows = QuerySetReader(Receipt.objects.all(), key=["issued_on", "receipt_id"])
    export = ChunkStep("export", reader=rows, writer=CsvWriter(["amount"], target=lambda run: tmp_path / "out"))
    manage("batch", "report", launch(file_job(load, export), source=csv_file(receipt(1))).instance)
    loaded, exported = Checkpoint.objects.order_by("pk")
    assert loaded.definition == {
        "writer_child table": "",
        "writer_table": "jobs_receipt",
        "writer_provenance": "manifest_id",
        "writer_key": "receipt_id",
    }
    assert exported.definition == {
        "reader_table": "jobs_receipt",
        "reader_key": "issued_on, receipt_id",
        "writer_escape_formulas": "True",
    }
    assert datetime.fromisoformat(loaded.table_count.pop("counted_at")).tzinfo
    assert loaded.table_count == {"table": "jobs_receipt", "expected": 1, "found": 1, "is_gap": False}


def test_the_kind_of_every_step(csv_file, tmp_path):
    def chunks(name, reader, writer=do_nothing, step_class=ChunkStep, **arguments):
        return step_class(name, reader=reader, writer=writer, **arguments)

    def export(name, reader, writer_class):
        return chunks(name, reader, writer_class(["store", "amount"], target=lambda run: tmp_path / name))

    def calls(name, reader, step_class=ExternalStep):
        return step_class(name, reader=reader, call=do_nothing, key=str)

    generator, file, rows = reader_of([]), FileReader(Receipt, fields=FIELDS), QuerySetReader(Receipt.objects.all())
    kinds = {
        TaskStep("task", do_nothing): "TaskStep",
        OwnTaskStep("own_task", do_nothing): "TaskStep",
        Decision("decision", lambda run: "YES", on={"*": []}): "Decision",
        FlowStep("flow", [TaskStep("in_flow", do_nothing)]): "FlowStep",
        Split("split", [TaskStep("in_split", do_nothing)]): "Split",
        JobStep("child", Job("child", steps=[TaskStep("in_child", do_nothing)])): "JobStep",
        chunks("generator", generator): "ChunkStep",
        chunks("own_chunks", generator, step_class=OwnChunkStep): "ChunkStep",
        chunks("processed", generator, processor=do_nothing): "ChunkStep",
        chunks("listed", generator, partitions=["a"]): "ChunkStep",
        chunks("file", file): "ChunkStep from a file",
        chunks("table", CsvReader(Receipt), ModelWriter(Receipt)): "ChunkStep from a file",
        chunks("own_table", OwnCsvReader(Receipt), OwnModelWriter(Receipt)): "ChunkStep from a file",
        chunks("rows", rows): "ChunkStep from a queryset",
        chunks("ranges", QuerySetReader(Receipt.objects.all(), ranges=True)): "ChunkStep from a queryset",
        chunks("own_rows", OwnQuerySetReader(Receipt.objects.all())): "ChunkStep from a queryset",
        export("csv", generator, CsvWriter): "ChunkStep to CsvWriter(store, amount)",
        export("own_csv", file, OwnCsvWriter): "ChunkStep from a file to OwnCsvWriter(store, amount)",
        export("json_lines", rows, JsonLinesWriter): "ChunkStep from a queryset to JsonLinesWriter(store, amount)",
        calls("calls", generator): "ChunkStep with outside calls",
        calls("file_calls", file): "ChunkStep from a file with outside calls",
        calls("own_calls", rows, OwnExternalStep): "ChunkStep from a queryset with outside calls",
    }
    result = launch(file_job(*kinds), source=csv_file(header=f"{HEADER},manifest_id"))
    assert result.status == "COMPLETED", result.error
    stored = dict(Checkpoint.objects.values_list("step__step_name", "kind"))
    assert {step.name: stored[step.name] for step in kinds} == {step.name: kind for step, kind in kinds.items()}
    assert stored["listed:partition0"] == "ChunkStep"


def test_a_stop_transition_that_was_taken():
    job = Job("pause", steps=[TaskStep("check", do_nothing, on={"COMP*": Stop()}), TaskStep("pay", do_nothing)])
    assert launch(job).status == "STOPPED"
    assert InstanceSummary.objects.get().pauses_taken == ["step check, on COMP*"]

    InstanceSummary.objects.update(pauses_taken=["step check, on COMP*"])
    assert launch(job).status == "COMPLETED"


# Files


def write_csv(path):
    records = [f"R{number};Köln;13/02/2026;{number},50;EUR\r\n" for number in range(1, 5)]
    path.write_bytes("".join(["Title\r\n", HEADER.replace(",", ";"), "\r\n", *records]).encode())


def write_json_lines(path):
    line = '{"receipt_id": "R%s", "store": "Köln", "issued_on": "2026-02-13", "amount": %s.50, "currency": "EUR"}\n'
    path.write_bytes("".join(line % (number, number) for number in range(1, 5)).encode())


def write_xlsx(path):
    workbook = Workbook()
    workbook.active.append(FIELDS)
    for number in range(1, 5):
        workbook.active.append([f"R{number}", "Köln", date(2026, 2, 13), number + 0.5, "EUR"])
    workbook.save(path)


FILES = {  # how to write one, its layout, the cursor after two records, and the cursors of two partitions at their ends
    "csv": (
        write_csv,
        {
            "format": "CSV",
            "header": ["receipt_id", "store", "issued_on", "amount", "currency"],
            "positions": {"receipt_id": 0, "store": 1, "issued_on": 2, "amount": 3, "currency": 4},
            "start": {"offset": 51, "line": 3},
            "encoding": "utf-8",
            "separator": ";",
            "sheet": "",
            "kinds": ["", "", "", "amount", ""],
            "date_order": "dmy",
            "decimal_mark": ",",
            "latest_year": 2027,
            "count": 4,
            "width": 5,
            "totals": [],
            "marks": [],
        },
        '{"offset":111,"line":5,"records":2}',
        ['{"offset":111,"line":5,"records":2,"until":2}', '{"offset":171,"line":7,"records":4,"until":4}'],
    ),
    "json-lines": (
        write_json_lines,
        {
            "format": "JSON Lines",
            "header": ["receipt_id", "store", "issued_on", "amount", "currency"],
            "positions": {"receipt_id": 0, "store": 1, "issued_on": 2, "amount": 3, "currency": 4},
            "start": {"offset": 0, "line": 1},
            "encoding": "utf-8",
            "separator": "",
            "sheet": "",
            "kinds": ["", "", "", "amount", ""],
            "date_order": None,
            "decimal_mark": ".",
            "latest_year": 2027,
            "count": 4,
            "width": 5,
            "totals": [],
            "marks": [],
        },
        '{"offset":202,"line":3,"records":2}',
        ['{"offset":202,"line":3,"records":2,"until":2}', '{"offset":404,"line":5,"records":4,"until":4}'],
    ),
    "xlsx": (
        write_xlsx,
        {
            "format": "xlsx",
            "header": ["receipt_id", "store", "issued_on", "amount", "currency"],
            "positions": {"receipt_id": 0, "store": 1, "issued_on": 2, "amount": 3, "currency": 4},
            "start": {"line": 2},
            "encoding": "",
            "separator": "",
            "sheet": "Sheet",
            "kinds": ["", "", "", "amount", ""],
            "date_order": None,
            "decimal_mark": ".",
            "latest_year": 2027,
            "count": 4,
            "width": 5,
            "totals": [],
            "marks": [],
        },
        '{"line":4,"records":2}',
        ['{"line":4,"records":2,"until":2}', '{"line":6,"records":4,"until":4}'],
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_files_layout_and_cursor(name, tmp_path):
    write, layout, cursor, _ = FILES[name]
    write(tmp_path / "input")
    amounts = Collector("amount")
    job = file_job(ChunkStep("load", reader=FileReader(Receipt, fields=FIELDS), writer=amounts, chunk_size=2))
    launch(job, source=tmp_path / "input")
    kinds = ["text", "text", "", "amount", "text"]
    expected = {**layout, "version": 2, "kinds": kinds, "latest_year": date.today().year + 1}
    pinned = Manifest.objects.get().layouts["load"]
    assert {name: pinned[name] for name in expected} == expected
    assert json.loads(Checkpoint.objects.get().cursor) == json.loads(cursor)

    Manifest.objects.update(layouts={"load": layout})
    Checkpoint.objects.update(cursor=cursor)
    launch(job, source=tmp_path / "input")
    assert amounts.values == [Decimal("1.50"), Decimal("2.50"), Decimal("3.50"), Decimal("4.50")]


@pytest.mark.parametrize("name", FILES)
def test_the_cursors_of_a_files_partitions(name, tmp_path):
    write, _, _, cursors = FILES[name]
    write(tmp_path / "input")
    step = ChunkStep("load", reader=FileReader(Receipt, fields=FIELDS), writer=do_nothing, partitions=2)
    launch(file_job(step), source=tmp_path / "input")
    assert partition_cursors() == [json.loads(cursor) for cursor in cursors]
    assert list(Partition.objects.order_by("pk").values_list("step__step_name", "records_before", "value")) == [
        ("load:partition0", 0, "null"),
        ("load:partition1", 2, "null"),
    ]


def test_the_marks_by_which_a_long_file_is_split(csv_file):
    source = csv_file(*(f"{number:05}" for number in range(2500)), header="number")
    job = file_job(ChunkStep("load", reader=CsvReader(Entry), writer=do_nothing, partitions=2))
    assert launch(job, source=source).status == "COMPLETED"
    assert Manifest.objects.get().layouts["load"]["marks"] == [
        {"offset": 6007, "line": 1002, "records": 1000},
        {"offset": 12007, "line": 2002, "records": 2000},
    ]


class TestTotalsAndFileOptions:
    @pytest.fixture
    def stopped(self, csv_file):
        """A load that has failed before its first commit. Calling it restarts that."""
        self.seen = []
        writer = Faulty(lambda items, run: self.seen.append(list(items)))
        job = file_job(ChunkStep("load", reader=CsvReader(Receipt, fields=FIELDS), writer=writer))
        source = csv_file("R1,Leeds,01/02/26,1.50,EUR", "R2,York,01/02/26,2.50,EUR", "Total,,,4.00,", header=HEADER)
        launch(job, source=source, date_order="mdy", max_rejects=1)
        return lambda: launch(job, source=source)

    def test_a_total_is_pinned_by_its_line(self, stopped):
        manifest = Manifest.objects.get()
        given = {name: value for name, value in manifest.file_options.items() if value is not None}
        assert given == {"encoding": "utf-8", "date_order": "mdy"}
        layout = manifest.layouts["load"]
        assert (layout["date_order"], layout["count"], layout["left_out"]) == ("mdy", 2, {"total": [4]})
        assert stopped().steps[0].rejected == 0
        assert [item["issued_on"] for item in self.seen[1]] == [date(2026, 1, 2)] * 2

    def test_in_version_1_it_is_a_record_and_is_rejected(self, stopped):
        layout = {**FILES["csv"][1], "start": {"offset": len(HEADER) + 1, "line": 2}, "separator": ","}
        layout |= {"date_order": "mdy", "decimal_mark": ".", "count": 3, "totals": [3]}
        options = {"encoding": "utf-8", "date_order": "mdy", "decimal_mark": None, "sheet": None, "columns": None}
        Manifest.objects.update(layouts={"load": layout}, file_options=options, record_count=3)
        result = stopped()
        assert (result.status, result.steps[0].rejected) == ("COMPLETED", 1)
        assert [item["issued_on"] for item in self.seen[1]] == [date(2026, 1, 2)] * 2


def test_a_small_files_digests_and_kept_name(tmp_path, settings):
    settings.BATCHADMIN_HOME = tmp_path
    source = tmp_path / "input"
    source.write_bytes(b"one\ntwo\r\nthree")
    sha256 = "6a5d032c2a5e691f918a2d8425a55a41853bb9968db887b207213f5df06e1783"
    seen = []
    job = file_job(TaskStep("read", Faulty(lambda run: seen.append(read_source(run)))))
    launch(job, source=source, keep_source=True)
    manifest = Manifest.objects.get()
    assert (manifest.sha256, manifest.version, manifest.exclusive_sha256) == (sha256, sha256, f"{sha256} 0")
    assert bytes(manifest.block_digests).hex() == sha256
    assert bytes(manifest.passage_sums).hex() == "f817a89f2a68327946c5d8f5"
    assert manifest.kept == f"kept:{sha256}"
    assert (tmp_path / "inputs" / sha256).read_bytes() == b"one\ntwo\r\nthree"

    source.write_bytes(b"one\n2\r\nthree")
    with pytest.raises(ManifestMismatch, match="at line 2"):
        launch(job, source=source)
    source.unlink()
    launch(job, source=f"kept:{sha256}")
    assert seen[1] == b"one\ntwo\r\nthree"


def read_source(run):
    with run.open_source() as file:
        return file.read()


def test_a_large_files_block_digests_and_passage_sums(tmp_path):
    source = tmp_path / "input"
    source.write_bytes(b"".join(b"%09d\n" % number for number in range(150_000)))
    assert launch(file_job(TaskStep("read", read_source)), source=source).status == "COMPLETED"
    manifest = Manifest.objects.get()
    assert bytes(manifest.block_digests).hex(" ", 32).split() == [
        "25350880675815a7cdd4e800e0c0813547b27b3aae478b511328d483b61df773",
        "46526816c0d4b157204d30dec3cfb53535feee4347df91285e8dc3c404ff9e24",
    ]
    assert len(manifest.passage_sums) == 4084
    digest_of_sums = hashlib.sha256(manifest.passage_sums).hexdigest()
    assert digest_of_sums == "c7b8b469fc88743eb45c11894bd1f38806fefdeb7c9b4eefb404603081d7e978"


def test_an_encrypted_piece_of_a_draft(settings):
    settings.SECRET_KEY = "a key"
    stored = "000102030405060708090a0b32d15ea22c7c647b30e9138d66d8bde66b6572"
    assert draft_encryption.decrypt(bytes.fromhex(stored)) == b"abc"


def test_an_exports_draft_and_its_state(tmp_path):
    sales = [{"store": "Köln", "amount": Decimal("1.50")}, {"store": "=A1", "amount": None}]
    step = ChunkStep(
        "export",
        reader=reader_of(sales),
        processor=Faulty(lambda sale, run: sale, when=lambda sale, run: sale["amount"] is None),
        writer=CsvWriter(["store", "amount"]),
        chunk_size=1,
    )
    job = Job("export_sales", options={"target": TargetField()}, steps=[step])
    launch(job, target=tmp_path / "sales.csv")
    draft = tmp_path / ".batchadmin-1-20260101000000000000.1-0.partial"
    output = {
        "path": str(draft),
        "size": 26,
        "sha256": "caa3c33c24ced7c11e9f909ae16b075fa970023eb5c26d46f37ad042ff02ae8d",
        "whole": False,
    }
    piece = DraftPiece.objects.get()
    assert (piece.start, piece.is_encrypted) == (0, False)
    assert zlib.decompress(piece.data) == b"store,amount\r\nK\xc3\xb6ln,1.50\r\n"
    assert Checkpoint.objects.get().output == {"draft_size": 26, "version": 2}

    draft.write_bytes(zlib.decompress(piece.data))
    piece.delete()
    Checkpoint.objects.update(output=output)
    launch(job, target=tmp_path / "sales.csv")
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert files == {"sales.csv": b"store,amount\r\nK\xc3\xb6ln,1.50\r\n'=A1,\r\n"}
    digest = hashlib.sha256(files["sales.csv"]).hexdigest()
    assert Export.objects.values_list("sha256", "escapes_formulas").get() == (digest, False)


def test_a_workbooks_draft_and_its_state(tmp_path, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    sales = [{"store": "Köln", "amount": Decimal("1.50"), "day": date(2026, 1, 31), "paid": True, "note": None}] * 2
    calls = []
    fail_second = Faulty(lambda sale, run: calls.append(sale) or sale, when=lambda sale, run: len(calls) == 2)
    writer = XlsxWriter(list(sales[0]))
    step = ChunkStep("export", reader=reader_of(sales), processor=fail_second, writer=writer, chunk_size=1)
    job = Job("export_sales", options={"target": TargetField()}, steps=[step])
    launch(job, target=tmp_path / "sales.xlsx")
    assert zlib.decompress(DraftPiece.objects.get().data).decode() == (
        '[["inlineStr","store","@",5],["inlineStr","amount","@",6],["inlineStr","day","@",3],'
        '["inlineStr","paid","@",4],["inlineStr","note","@",4]]\n'
        '[["inlineStr","Köln","@",4],["n","1.50","#,##0.00",4],["n","46053","yyyy-mm-dd",10],'
        '["b","1","General",5],null]\n'
    )
    checkpoint = Checkpoint.objects.get()
    assert checkpoint.kind == "ChunkStep to XlsxWriter(store, amount, day, paid, note)"
    assert checkpoint.definition == {"writer_time_zone": "Europe/Berlin"}
    assert checkpoint.output == {"draft_size": 252, "version": 2, "records": 1}

    launch(job)
    output = Checkpoint.objects.latest("pk").output
    assert sorted(output) == ["draft_size", "records", "sha256", "size", "target", "upload", "version"]
    assert (output["target"], sorted(output["upload"])) == (
        str(tmp_path / "sales.xlsx"),
        ["changed_ns", "name", "size"],
    )
    assert output["sha256"] == hashlib.sha256((tmp_path / "sales.xlsx").read_bytes()).hexdigest()


def test_the_kind_of_a_writer_with_headings(tmp_path):
    writer = CsvWriter(["store", "amount", "day"], headings={"store": "store", "amount": 'Net "€"'})
    job = Job("headed", options={"target": TargetField()}, steps=[ChunkStep("a", reader=reader_of([]), writer=writer)])
    launch(job, target=tmp_path / "sales.csv")
    assert Checkpoint.objects.get().kind == r'ChunkStep to CsvWriter(store, amount as "Net \"€\"", day)'


# Querysets and generators


@pytest.fixture
def first_digest(monkeypatch):
    """Rows are pinned with the first release's digest, which no public name can ask for."""
    monkeypatch.setattr("batchadmin.manifests.querysets.VERSION", 1)


def add_entries(count):
    with connection.cursor() as cursor:
        cursor.execute(
            "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %s)"
            " INSERT INTO sandbox_entry (id, number) SELECT n, n FROM numbers",
            [count],
        )


RECEIPT_VALUES = Receipt.objects.values("receipt_id", "store", "issued_on", "amount")
QUERYSET_CURSORS = {  # the reader's key, whether it is pinned, and the cursor after two rows
    "by-primary-key": (
        None,
        False,
        '{"first":{"$tuple":["R1"]},"after":{"$tuple":["R2"]},"bound":{"$tuple":["R4"]},"end":{"$tuple":["R4"]}}',
    ),
    "by-composite-key": (
        ["issued_on", "receipt_id"],
        False,
        '{"first":{"$tuple":[{"$date":"2026-01-31"},"R1"]},"after":{"$tuple":[{"$date":"2026-01-31"},"R2"]},"bound":{"$tuple":[{"$date":"2026-01-31"},"R4"]},"end":{"$tuple":[{"$date":"2026-01-31"},"R4"]}}',
    ),
    "pinned": (
        None,
        True,
        '{"after":{"$tuple":["R2"]},"records":2,"digest":"977a0eeaeef4e8aef988633325aec64c96758c77dc53d59dc6eae28595dd65d2"}',
    ),
}


@pytest.mark.parametrize(("key", "is_pinned", "cursor"), QUERYSET_CURSORS.values(), ids=QUERYSET_CURSORS)
def test_a_querysets_cursor(key, is_pinned, cursor, first_digest):
    add_receipts(4)
    ids = Collector("receipt_id")
    job = rows_job(QuerySetReader(RECEIPT_VALUES, key=key), ids, is_pinned=is_pinned)
    launch(job)
    assert json.loads(Checkpoint.objects.get().cursor) == json.loads(cursor)

    Checkpoint.objects.update(cursor=cursor)
    launch(job)
    assert ids.values == ["R1", "R2", "R3", "R4"]


@pytest.mark.parametrize(
    ("is_pinned", "cursors"),
    [
        (
            False,
            [
                '{"first":{"$tuple":["R1"]},"after":{"$tuple":["R2"]},"bound":{"$tuple":["R2"]},"end":{"$tuple":["R4"]}}',
                '{"first":{"$tuple":["R3"]},"after":{"$tuple":["R4"]},"bound":{"$tuple":["R4"]},"end":{"$tuple":["R4"]}}',
            ],
        ),
        (
            True,
            [
                '{"after":{"$tuple":["R2"]},"records":2,"digest":"977a0eeaeef4e8aef988633325aec64c96758c77dc53d59dc6eae28595dd65d2","until":2}',
                '{"after":{"$tuple":["R4"]},"records":4,"digest":"dc88c7480e21783a54e553d9e9a00dc3426383c8b929653dae7fdfdbe8277600","until":4}',
            ],
        ),
    ],
)
def test_the_cursors_of_a_querysets_partitions(is_pinned, cursors, first_digest):
    add_receipts(4)
    launch(rows_job(QuerySetReader(RECEIPT_VALUES), do_nothing, is_pinned=is_pinned, partitions=2))
    assert partition_cursors() == [json.loads(cursor) for cursor in cursors]


PINNED_ROWS = {  # the queryset, whether only its keys are pinned, and the digest and marks of two rows
    "values": (
        RECEIPT_VALUES,
        False,
        "977a0eeaeef4e8aef988633325aec64c96758c77dc53d59dc6eae28595dd65d2",
        "69bc15c4544fd825d83d418b475067c8977a0eeaeef4e8aef988633325aec64c",
    ),
    "instances": (
        Receipt.objects.all(),
        False,
        "1b8b76a438d90ddd05d0a9a5a85c3fbf1b369a827db9c3ee97fceabe17077ab5",
        "edcfb76220fb9201fd51c223e9c6c1501b8b76a438d90ddd05d0a9a5a85c3fbf",
    ),
    "membership": (
        Receipt.objects.all(),
        True,
        "6fca1cdade3a5bf9bd02a137e2dc19f95cc4092fa65ca0eeb9c87b3fc1b1bf74",
        "be2959237b803803d7aeb88b15f1cb876fca1cdade3a5bf9bd02a137e2dc19f9",
    ),
}


@pytest.mark.parametrize(("queryset", "membership_only", "sha256", "marks"), PINNED_ROWS.values(), ids=PINNED_ROWS)
def test_the_digest_of_pinned_rows(queryset, membership_only, sha256, marks, first_digest):
    add_receipts(2)
    job = rows_job(QuerySetReader(queryset), Faulty(), is_pinned=True, membership_only=membership_only)
    launch(job)
    manifest = Manifest.objects.get()
    assert (manifest.sha256, bytes(manifest.block_digests).hex()) == (sha256, marks)
    assert manifest.bound == '{"$tuple":["R2"]}'
    assert manifest.source == "jobs.Receipt by receipt_id"

    Manifest.objects.update(sha256=sha256, block_digests=bytes.fromhex(marks), bound='{"$tuple":["R2"]}')
    Manifest.objects.update(layouts={"read": {}})
    assert launch(job).status == "COMPLETED"


PINNED_BLOCKS = {  # the same in version 2
    "values": (
        RECEIPT_VALUES,
        False,
        "3ea0c515ee76beaeefb908ca71e9a85139051f47a24fbcad82605dea2441fc95",
        "9d3d465f89bcb7401b72ca51d75222b53ea0c515ee76beaeefb908ca71e9a851",
    ),
    "instances": (
        Receipt.objects.all(),
        False,
        "b6df66ac4dc4db22c6fbc36669c092c20422a62ba752e0bd8f556a00d20b79df",
        "04ffa0d76ecb8e799b640f2102abfdd0b6df66ac4dc4db22c6fbc36669c092c2",
    ),
    "membership": (
        Receipt.objects.all(),
        True,
        "a0d13081f0ba9f53e56ecbc0f9a62f1b112242af924269b456089ff414889a03",
        "38f99245996e42b85a7b2a2b90c82549a0d13081f0ba9f53e56ecbc0f9a62f1b",
    ),
}


@pytest.mark.parametrize(("queryset", "membership_only", "sha256", "marks"), PINNED_BLOCKS.values(), ids=PINNED_BLOCKS)
def test_the_digest_of_pinned_blocks(queryset, membership_only, sha256, marks):
    add_receipts(2)
    launch(rows_job(QuerySetReader(queryset), do_nothing, is_pinned=True, membership_only=membership_only))
    manifest = Manifest.objects.get()
    assert (manifest.sha256, bytes(manifest.block_digests).hex()) == (sha256, marks)
    assert manifest.layouts == {"read": {"version": 2}}


def test_a_cursor_within_a_block():
    cursor = (
        '{"after":{"$tuple":[200]},"records":200,'
        '"digest":"a75b37e59739710a73c80558cb24115db7f468eeb88ed17347c6bb94a6676786",'
        '"rest":"2aa8669297b003bfd2aaebc84d11f04fa77a36b39cab0259c2e168897dd4725d"}'
    )
    add_entries(300)
    ids = Collector("id")
    job = rows_job(QuerySetReader(Entry.objects.values("id")), ids, is_pinned=True)
    launch(job, chunk_size=200)
    assert json.loads(Checkpoint.objects.get().cursor) == json.loads(cursor)

    Checkpoint.objects.update(cursor=cursor)
    launch(job)
    assert ids.values == list(range(1, 301))


@pytest.mark.parametrize(
    ("version", "sha256"),
    [
        (1, "f97432ff7f142d1b5ae1110e6b6b9a343a5df184bc51c93826035c1b958282c8"),
        (2, "ecced5cda964a2873715b67adbd238fb89e6a90ee85d4729dd0aeef15ce6d9bf"),
    ],
)
def test_the_digest_of_every_type_of_value(version, sha256, request):
    if version == 1:
        request.getfixturevalue("first_digest")
    Specimen.objects.create(
        key=1,
        text='é "\n',
        flag=True,
        moment=datetime(2026, 1, 31, 3, 0, 0, 6, tzinfo=UTC),
        clock=time(3),
        ratio=0.1,
        data={"a": [1, None]},
        uid=UUID(int=10),
        span=timedelta(days=1, seconds=2),
    )
    rows = Specimen.objects.values("key", "text", "flag", "moment", "clock", "ratio", "data", "uid", "span")
    launch(rows_job(QuerySetReader(rows), do_nothing, is_pinned=True))
    assert Manifest.objects.get().sha256 == sha256


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("version", "sha256"),
    [
        (1, "31b3078935e0e57c47b6d5224eccea130a113f5397ca7f200461672974d14f4a"),
        (2, "6f55e548c59877f5c56d0ea49400fe7f8dffa261d5ff70a419f9978a643576c4"),
    ],
)
def test_the_marks_of_many_pinned_rows_grow_further_apart(version, sha256, request):
    if version == 1:
        request.getfixturevalue("first_digest")
    add_entries(340_000)  # enough to reach the widest gap
    launch(rows_job(QuerySetReader(Entry.objects.values("id")), Faulty(), is_pinned=True))
    marks = Manifest.objects.get().block_digests
    assert len(marks) == 10448
    assert hashlib.sha256(marks).hexdigest() == sha256


def test_a_generators_cursor_and_a_listed_partitions_value():
    seen = []

    def read(run, cursor):
        seen.append((run.partition, cursor))
        if cursor is None:
            yield "first", ("page", Decimal("1.0"))
        yield "second", None

    writer = Faulty(when=lambda items, run: items == ["second"])
    step = ChunkStep("read", reader=read, writer=writer, chunk_size=1, partitions=[date(2026, 1, 31)])
    job = register(Job("generate", steps=[step]))
    launch(job)
    assert partition_cursors() == [{"$tuple": ["page", {"$decimal": "1.0"}]}]
    partition = Partition.objects.get()
    assert (partition.value, partition.records_before) == ('{"$date":"2026-01-31"}', None)
    assert sorted(partition.failure) == ["blame", "error_type", "message", "project_frames", "traceback", "with_flags"]

    assert launch(job).status == "COMPLETED"
    assert seen[1] == (date(2026, 1, 31), ("page", Decimal("1.0")))


# Outside calls


def calling_job(items, key, call=do_nothing, record=None):
    step = ExternalStep("charge", reader=reader_of(items), key=key, call=call, record=record)
    return register(Job("bill", identity={"month": forms.CharField(initial="2026-01")}, steps=[step]))


@pytest.mark.parametrize(
    ("key", "key_text", "idempotency_key"),
    [
        (7, "7", "07c0fb9e9b70fac43c5b8a808b355a51"),
        ("Köln, a\\b", "Köln, a\\b", "4034af5c6ed4d120d71a4fa392d100b1"),
        (("Köln, a\\b", 7), "Köln\\, a\\\\b,7", "603b1bb7ed23e3381c8ef1164d6c19cc"),
        (
            (date(2026, 1, 31), Decimal("1.50"), UUID(int=10)),
            f"2026-01-31,1.50,{UUID(int=10)}",
            "25f5b18105520afc1f8ea27685a637fa",
        ),
    ],
)
def test_a_calls_key_and_idempotency_key(key, key_text, idempotency_key):
    sent = []
    launch(calling_job([key], key=lambda item: item, call=lambda item, token, run: sent.append(token)))
    assert sent == [idempotency_key]
    assert Intent.objects.values_list("key", "idempotency_key").get() == (key_text, idempotency_key)


def test_a_call_for_a_row_is_keyed_by_its_primary_key():
    add_receipts(1)
    reader = QuerySetReader(Receipt.objects.all(), key=["issued_on", "receipt_id"])
    launch(Job("bill", steps=[ExternalStep("charge", reader=reader, call=do_nothing)]))
    assert Intent.objects.values_list("key", "idempotency_key").get() == ("R1", "a15b4ce8251d3be0a56d8bfd0cac0d44")


SENT = {  # what the call saw, what the reader gives at the restart, and the stored text with its digest
    "dict": (
        {"fee": Decimal("1.50")},
        {"fee": Decimal("9.00")},
        '{"fee":"{\\"$decimal\\":\\"1.50\\"}"}',
        "d167cbc044050208bfd3fc1d25b6f35f057451a402d76ceb5913310a823b45b4",
    ),
    "plain": (
        Decimal("1.50"),
        Decimal("9.00"),
        '{"":"{\\"$decimal\\":\\"1.50\\"}"}',
        "a444e8a39038a44415848fe8fbfa2507086234870c3f9a535a1b919538c77d5d",
    ),
    "instance": (
        Entry(id=1, number=5),
        Entry(id=1, number=9),
        '{"id":"1","number":"5"}',
        "e6b5efba656620e1c76cc043f392668c12f623f9dcdb73707c17c4e2d3a1e91b",
    ),
}


@pytest.mark.parametrize(("item", "edited", "sent", "sha256"), SENT.values(), ids=SENT)
def test_the_values_that_a_call_saw_and_its_result(item, edited, sent, sha256):
    recorded, items = [], [item]
    record = Faulty(lambda item, result, run: recorded.append((getattr(item, "number", item), result)))
    job = calling_job(items, key=lambda item: 1, call=lambda *arguments: ("ch_1", Decimal(2)), record=record)
    launch(job)
    stored = {"state": "done", "sent": sent, "sent_sha256": sha256, "result": '{"$tuple":["ch_1",{"$decimal":"2"}]}'}
    assert Intent.objects.values(*stored).get() == stored

    Intent.objects.update(**stored)
    items[0] = edited
    launch(job)
    assert recorded[1] == (getattr(item, "number", item), ("ch_1", Decimal(2)))
    assert Intent.objects.values_list("state", "sent").get() == ("recorded", "{}")


def test_the_states_of_a_call_that_did_not_return(manage):
    result = launch(calling_job([1], key=str, call=Faulty()))
    assert Intent.objects.get().state == "pending"
    manage("batch", "settle", result.instance, "1", "not-happened", "--reason=Not seen")
    assert Intent.objects.get().state == "not done"


# What became of each record


def listed(manage, instance, name):
    return list(csv.DictReader(manage("batch", "report", instance, "--csv", name)[1].splitlines()))


def test_a_ledger_page_and_a_reject(csv_file, manage):
    add_receipts(2)
    records = [
        "R3,Köln,2026-01-31,1.50,EUR",
        "R1,Köln,2026-01-31,1.50,EUR",
        "",
        "R2,Köln,2026-01-31,9.00,EUR",
        "R4,Nowhere,2026-01-31,1.50,EUR",
        "R5,Köln,2026-01-31,none,EUR",
    ]
    step = ChunkStep(
        "load",
        reader=CsvReader(Receipt, fields=FIELDS),
        processor=lambda receipt, run: None if receipt["store"] == "Nowhere" else receipt,
        writer=ModelWriter(Receipt, provenance="manifest_id", update=["amount"]),
    )
    result = launch(file_job(step), source=csv_file(*records, header=HEADER), max_rejects=1)
    page = LedgerPage.objects.get()
    places = b'[["R3","R1","R2","R4","R5"],[2,2,3,3,3]]'
    assert (page.first_record, zlib.decompress(page.outcomes), zlib.decompress(page.places)) == (1, b"wpafr", places)
    assert [bytes(key) for key in (page.key_prefix, page.lowest_key, page.highest_key)] == [b"R", b"R1", b"R5"]
    reject = Reject.objects.get()
    assert (reject.record, reject.line, reject.key, reject.phase, reject.text) == (5, 7, "R5", "read", records[5])

    LedgerPage.objects.update(outcomes=zlib.compress(b"wpafr"), places=zlib.compress(places))
    found = [manage("batch", "find", f"R{number}", "--json")[1]["records"][0] for number in (3, 1, 2, 4, 5)]
    assert [(each["record"], each["line"], each["outcome"]) for each in found] == [
        (1, 2, "written"),
        (2, 3, "already present"),
        (3, 5, "amended"),
        (4, 6, "filtered"),
        (5, 7, "rejected"),
    ]
    assert [row["key"] for row in listed(manage, result.instance, "accepted")] == ["R3", "R1", "R2"]


def test_a_ledger_page_without_keys_or_lines():
    launch(Job("plain", steps=[ChunkStep("read", reader=reader_of([1, 2]), writer=do_nothing)]))
    page = LedgerPage.objects.get()
    assert (zlib.decompress(page.outcomes), zlib.decompress(page.places)) == (b"ww", b"[null,null]")
    assert (page.key_prefix, page.lowest_key, page.highest_key) == (None, None, None)


def test_the_text_of_a_composite_key(manage):
    payment = {"manifest_id": "a,b\\c", "record": 7, "supplier": "S", "amount": 1}
    writer = ModelWriter(Payment, key=["manifest_id", "record"])
    launch(Job("pay", steps=[ChunkStep("load", reader=reader_of([payment]), writer=writer)]))
    assert json.loads(zlib.decompress(LedgerPage.objects.get().places)) == [["a\\,b\\\\c,7"], None]
    assert len(manage("batch", "find", "a\\,b\\\\c,7", "--json")[1]["records"]) == 1


def stored_amendments():
    return list(Amendment.objects.order_by("pk").values_list("kind", "key", "record", "line", "before", "after"))


def test_the_amendments_of_a_keyed_correction(csv_file, manage):
    step = ChunkStep("load", reader=CsvReader(Receipt), writer=ModelWriter(Receipt, provenance="manifest_id"))
    job = file_job(step)
    launch(job, source=csv_file("R1,Köln,2026-01-31,1.50,EUR", "R2,York,2026-01-31,2.50,GBP", header=HEADER))
    resent = csv_file("R1,Köln,2026-01-31,9.00,EUR", header=HEADER)
    result = launch(job, manifest_id="N", source=resent, corrects="M", amend=True, missing="keep")
    assert sorted(stored_amendments()) == [
        (
            "amended",
            "R1",
            1,
            2,
            '{"receipt_id":"R1","store":"Köln","issued_on":"2026-01-31","amount":"1.50","currency":"EUR","manifest_id":"M"}',
            '{"receipt_id":"R1","store":"Köln","issued_on":"2026-01-31","amount":"9.00","currency":"EUR","manifest_id":"N"}',
        ),
        (
            "missing",
            "R2",
            None,
            None,
            '{"receipt_id":"R2","store":"York","issued_on":"2026-01-31","amount":"2.50","currency":"GBP","note":"","manifest_id":"M"}',
            "",
        ),
    ]
    assert sorted((row["key"], row["outcome"]) for row in listed(manage, result.instance, "changes")) == [
        ("R1", "amended"),
        ("R2", "missing"),
    ]


def test_the_amendments_of_a_keyless_correction(csv_file):
    reader = CsvReader(Payment, record_number="record")
    writer = ModelWriter(Payment, key=["manifest_id", "record"], provenance="manifest_id")
    job = file_job(ChunkStep("load", reader=reader, writer=writer))
    launch(job, source=csv_file("Köln,1.50", header="supplier,amount"))
    Payment.objects.update(id=7000)
    launch(job, manifest_id="N", source=csv_file("Köln,9.00", header="supplier,amount"), corrects="M", amend=True)
    assert stored_amendments() == [
        (
            "removed",
            "1",
            None,
            None,
            '{"id":7000,"manifest_id":"M","record":1,"supplier":"Köln","amount":"1.50","paid_on":null}',
            "",
        )
    ]


# Corrections, syncs and undos


@pytest.fixture
def load_receipts(csv_file):
    """Each receipt is given as its number and its amount."""

    def run(manifest_id, amounts, **options):
        lines = [f"R{number},Köln,2026-01-31,{amount},EUR" for number, amount in amounts.items()]
        source = csv_file(*lines, header=HEADER, name=manifest_id)
        return launch("import_receipts", manifest_id=manifest_id, source=source, **options)

    return run


def archived_receipt(number, manifest_id):
    return (
        f'{{"receipt_id":"R{number}","store":"Köln","issued_on":"2026-01-31","amount":"{number}.50","currency":"EUR",'
        f'"note":"","manifest_id":"{manifest_id}"}}'
    )


def stored_receipts():
    rows = Receipt.objects.order_by("pk").values_list("pk", "amount", "manifest_id")
    return [(key, str(amount), manifest_id) for key, amount, manifest_id in rows]


def test_the_amendments_of_removing_missing_rows_and_of_undoing_that(load_receipts):
    load_receipts("X", {1: "1.50"})
    load_receipts("M", {1: "1.50", 2: "2.50", 3: "3.50"})
    correction = load_receipts("N", {3: "9.00", 4: "4.50"}, corrects="M", amend=True, missing="remove")
    assert stored_amendments()[:2] == [
        ("removed", "R2", None, None, archived_receipt(2, "M"), ""),
        ("released", "R1", None, None, archived_receipt(1, "X"), ""),
    ]
    assert list(Amendment.objects.values_list("table", flat=True)) == [None] * 3

    undo(correction.instance, reason="The wrong file")
    assert stored_receipts() == [("R1", "1.50", "X"), ("R2", "2.50", "M"), ("R3", "3.50", "M")]
    assert stored_amendments()[3:] == [
        ("removed", "R4", None, None, archived_receipt(4, "N"), ""),
        ("restored", "R3", None, None, '{"amount":"9.00","manifest_id":"N"}', '{"amount":"3.50","manifest_id":"M"}'),
        ("restored", "R2", None, None, "", archived_receipt(2, "M")),
    ]
    assert list(Amendment.objects.order_by("pk").values_list("table", flat=True)[3:]) == ["jobs_receipt"] * 3


@pytest.mark.parametrize(("missing", "keys"), [("remove", ["R1"]), ("keep", ["R1", "R2"]), ("unasked", ["R1", "R2"])])
def test_the_answer_about_missing_rows(load_receipts, missing, keys):
    """The upgrade gives "unasked" to the first release's corrections."""
    load_receipts("M", {1: "1.50", 2: "2.50"})
    given = "remove" if missing == "remove" else "keep"
    with fail_at("load"):
        correction = load_receipts("N", {1: "1.50"}, corrects="M", missing=given)
    assert list(InstanceSummary.objects.order_by("pk").values_list("missing", flat=True)) == ["", given]

    InstanceSummary.objects.filter(pk=correction.instance).update(missing=missing)
    assert launch("import_receipts", manifest_id="N").status == "COMPLETED"
    assert [key for key, _, _ in stored_receipts()] == keys


def test_the_unchanged_records_of_a_keyless_correction(csv_file):
    def load(manifest_id, amounts, **options):
        source = csv_file(*(f"Köln,{amount}" for amount in amounts), header="supplier,amount", name=manifest_id)
        return launch("import_payments", manifest_id=manifest_id, source=source, **options)

    load("M", [1, 3, 9])
    with fail_at("load", record=1):
        load("N", range(1, 11), corrects="M")
    bits = bytes([0b00001010, 0b00000010])  # records 1, 3 and 9, counting from the lowest bit of the first byte
    assert zlib.decompress(Preparation.objects.get().unchanged) == bits

    Preparation.objects.update(unchanged=zlib.compress(bits))
    launch("import_payments", manifest_id="N")
    assert list(Payment.objects.order_by("amount").values_list("amount", "manifest_id")) == [
        (amount, "M" if amount in (1, 3, 9) else "N") for amount in range(1, 11)
    ]


def test_a_syncs_mark_and_its_amendments(csv_file):
    add_receipts(2)
    sync = Sync(Receipt.objects.all(), mark={"note": "zurückgezogen"}, max_missing=0.5)
    writer = ModelWriter(Receipt, provenance="manifest_id", update=["amount"], sync=sync)
    job = file_job(ChunkStep("load", reader=CsvReader(Receipt, fields=FIELDS), writer=writer))
    lines = ["R1,Köln,2026-01-31,1.50,EUR", "R2,Köln,2026-01-31,1.50,EUR"]
    launch(job, source=csv_file(lines[0], header=HEADER))
    mark = {
        "table": "jobs_receipt",
        "key": "R2",
        "primary_key": "R2",
        "digest": "8513afda05992e7855e44aee4df841351ef4e1552a6bc6e46abd7cedfc60d9f9",
        "before": '{"note":""}',
        "after": '{"note":"zurückgezogen"}',
    }
    assert SyncMark.objects.values(*mark).get() == mark

    SyncMark.objects.update(**mark)
    launch(job, manifest_id="N", source=csv_file(*lines, header=HEADER))
    assert (Receipt.objects.get(pk="R2").note, SyncMark.objects.count()) == ("", 0)
    assert stored_amendments() == [
        ("marked", "R2", None, None, '{"note":""}', '{"note":"zurückgezogen"}'),
        ("unmarked", "R2", None, None, '{"note":"zurückgezogen"}', '{"note":""}'),
    ]


def test_the_lock_on_a_table(csv_file):
    locks = []

    def look(receipt, run):
        if not run.is_dry_run:
            locks.append(Checkpoint.objects.latest("pk").table_lock)
        return receipt

    writer = ModelWriter(Receipt, provenance="manifest_id")
    job = file_job(ChunkStep("load", reader=CsvReader(Receipt), processor=look, writer=writer))
    launch(job, source=csv_file(receipt(1)))
    launch(job, manifest_id="N", source=csv_file(receipt(2)), corrects="M", missing="remove")
    assert locks == [{"tables": ["jobs_receipt"], "exclusive": False}, {"tables": ["jobs_receipt"], "exclusive": True}]


def test_the_facts_that_a_purge_keeps(load_receipts, manage):
    first = load_receipts("X", {1: "1.50"}).instance
    sharing = load_receipts("M", {1: "1.50", 2: "2.50"}).instance
    load_receipts("P", {3: "3.50"})
    amending = load_receipts("Q", {3: "9.00"}, corrects="P", amend=True).instance
    InstanceSummary.objects.update(updated_at=datetime(2020, 1, 31, tzinfo=UTC))
    manage("batch", "purge", "--older-than=1d", "--delete")

    def facts_and_steps(instance):
        pages = LedgerPage.objects.filter(step__job_execution__job_instance=instance)
        return InstanceSummary.objects.get(pk=instance).kept_facts, [page.step_id for page in pages]

    facts = {
        "changed_rows": False,
        "tables": ["jobs_receipt"],
        "writers": {"load": {"table": "jobs_receipt", "provenance": "manifest_id", "child table": ""}},
        "stored_counts": {"load": 1},
        "wrote_elsewhere": False,
        "has_keys": True,
        "key_steps": [],
    }
    assert facts_and_steps(first) == (facts, [])
    for instance, changed_rows in [(sharing, False), (amending, True)]:
        stored, (step,) = facts_and_steps(instance)
        assert stored["writers"]["load"].pop("key", None) == ("receipt_id" if changed_rows else None)
        assert stored == facts | {"changed_rows": changed_rows, "key_steps": [step]}

    for fact, refusal in [("changed_rows", "way to tell what it did"), ("wrote_elsewhere", "also wrote elsewhere")]:
        InstanceSummary.objects.filter(pk=sharing).update(kept_facts=facts | {fact: True})
        with pytest.raises(UndoRefused, match=refusal):
            undo(sharing, reason="The wrong file", accept_unchecked=True)


def test_the_job_and_the_step_of_an_undo(load_receipts, manage):
    target = load_receipts("M", {1: "1.50"}).instance
    with fail_at("undo"):
        result = undo(target, reason="The wrong file", accept_unchecked=True)
    instance = JobInstance.objects.get(pk=result.instance)
    identity = f'[["instance","java.lang.Long","{target}"]]'
    assert (instance.job_name, instance.job_key) == (
        "batchadmin.undo",
        hashlib.sha256(identity.encode()).hexdigest()[:32],
    )
    parameters = JobExecutionParameter.objects.filter(job_execution=result.execution).order_by("parameter_name")
    assert list(parameters.values_list("parameter_name", "parameter_type", "parameter_value", "identifying")) == [
        ("accept_unchecked", "java.lang.Boolean", "true", "N"),
        ("instance", "java.lang.Long", str(target), "Y"),
    ]
    checkpoint = Checkpoint.objects.get(step__job_execution=result.execution)
    assert (checkpoint.step.step_name, checkpoint.kind) == ("undo", "UndoStep")
    summary = InstanceSummary.objects.filter(pk=target).values_list("status", "undo", "is_undone")
    assert summary.get() == ("COMPLETED", result.instance, False)

    assert manage("batch", "restart", result.instance)[0] == 0
    assert (summary.get(), stored_receipts()) == (("COMPLETED", result.instance, True), [])


# Failures, logs and alerts


def test_a_lost_worker(held_at, manage):
    process = held_at("read-4")
    process.kill()
    process.wait()
    manage("batch", "recover")
    summary = InstanceSummary.objects.get()
    assert (Failure.objects.get().error_type, summary.interrupted) == ("WorkerLost", True)
    incident = f"instance {summary.pk} {summary.last_execution_id}"
    assert Alert.objects.values_list("kind", "incident").get() == ("worker lost", incident)
    assert list(Action.objects.order_by("pk").values_list("name", "channel")) == [
        ("launch", "command line"),
        ("recover", "command line"),
    ]


def test_the_records_that_a_failure_blames(client, operator):
    def refuse(number, run):
        raise ValueError("no")

    step = ChunkStep("load", reader=reader_of([7]), processor=refuse, writer=do_nothing)
    result = launch(register(Job("blame", steps=[step])))
    blame = {
        "step": "load",
        "count": 1,
        "records": [{"place": "record 1", "reason": "ValueError: no", "text": "7"}],
        "remedy": {"max_rejects": 1, "reject_records": "load:1"},
    }
    assert Failure.objects.values_list("error_type", "blame").get() == ("ValueError", blame)

    record = {"place": "record 41", "reason": "ValueError: a stored reason", "text": "a stored text"}
    Failure.objects.update(blame={**blame, "records": [record]})
    client.force_login(operator)
    page = client.get(f"/instances/{result.instance}/plan/").text
    for text in ["Record 41", "a stored reason", "a stored text", "allows 1 bad record in all"]:
        assert text in page


def test_the_lines_of_a_log(client, operator):
    def warn(items, run):
        run.log.warning("Only %s", 7)

    steps = [
        ChunkStep("whole", reader=reader_of([1]), writer=warn),
        ChunkStep("split", reader=reader_of([1]), writer=warn, partitions=["a"]),
    ]
    before = timezone.now().timestamp()
    result = launch(register(Job("log", steps=steps)))
    for lines, step in [(RunLog.objects.get().lines, "whole"), (Partition.objects.get().log, "split")]:
        ((seconds, *rest),) = [line for line in lines if line[1] == "WARNING"]
        assert before <= seconds <= timezone.now().timestamp()
        assert rest == ["WARNING", step, "Only 7"]

    RunLog.objects.update(lines=[[1769828400.5, "WARNING", "whole", "Stored by the run"]])
    Partition.objects.update(log=[[1769828401.5, "WARNING", "split", "Stored by a partition"]])
    client.force_login(operator)
    page = client.get(f"/instances/{result.instance}/").text
    assert "Stored by the run" in page
    assert "Stored by a partition" in page


def test_the_incident_of_a_failure():
    job = Job("fail", steps=[TaskStep("task", Faulty(times=2))])
    instance = launch(job).instance
    launch(job)
    assert Alert.objects.values_list("kind", "incident").get() == (
        "failed",
        f"instance {instance} 20bd78ef48104065fc6c9537b31ca240ceac2303b39ac66bd09c08890f1ebda1",
    )


def test_the_incident_of_rejects():
    step = ChunkStep("load", reader=reader_of([1]), writer=lambda items, run: run.reject(items[0], "no"))
    result = launch(Job("reject", steps=[step]), max_rejects=1)
    incident = f"instance {result.instance} {result.execution}"
    assert Alert.objects.values_list("kind", "incident").get() == ("completed with rejects", incident)


def test_the_incident_of_a_sigterm(held_at, gate):
    process = held_at("read-4")
    process.terminate()
    gate.open()
    _, result = process.outcome()
    incident = f"instance {result['instance']} {result['execution']}"
    assert Alert.objects.values_list("kind", "incident").get() == ("interrupted", incident)


def test_the_incident_of_an_overdue_job(manage):
    launch(register(Job("nightly", expected_every=timedelta(days=1), steps=[TaskStep("task", do_nothing)])))
    InstanceSummary.objects.update(updated_at=datetime(2020, 1, 31, 3, tzinfo=UTC))
    manage("batch", "monitor")
    assert Alert.objects.values_list("kind", "incident").get(job_name="nightly") == (
        "overdue",
        "nightly overdue since 2020-01-31 03:00:00+00:00",
    )


def test_the_kinds_of_detail_that_a_purge_removed(manage):
    instance = launch(register(Job("old", steps=[TaskStep("task", do_nothing)]))).instance
    InstanceSummary.objects.update(updated_at=datetime(2020, 1, 31, tzinfo=UTC))
    manage("batch", "purge", "--older-than=1d", "--delete")
    assert InstanceSummary.objects.get().purged == ["history", "logs", "rejects", "inputs"]

    for kind, listing in [("history", "accepted"), ("rejects", "rejected")]:
        InstanceSummary.objects.update(purged=[kind])
        code, message = manage("batch", "report", instance, "--csv", listing)
        assert code != 0
        assert "purged" in message


# Messages that may wait in a broker during a deploy


def queued_messages(settings):
    """The task and the arguments of each, oldest first."""
    with Redis(unix_socket_path=settings.BATCHADMIN_BROKER_URL.removeprefix("redis+socket://")) as server:
        messages = [json.loads(text) for text in reversed(server.lrange("batchadmin", 0, -1))]
    return [(message["headers"]["task"], json.loads(b64decode(message["body"]))[0]) for message in messages]


@pytest.mark.usefixtures("redis")
def test_the_message_that_queues_partitions(settings):
    launch(
        register(Job("split", steps=[ChunkStep("read", reader=reader_of([1]), writer=do_nothing, partitions=[1, 2])]))
    )
    whole = Partition.objects.first().whole_id
    assert queued_messages(settings) == [("batchadmin.run_partition", [whole])]


def test_the_message_that_queues_an_execution(worker, settings, manage, tmp_path):  # noqa: F811
    execution = manage("runjob", "count", "--queue", "--json")[1]["execution"]
    assert queued_messages(settings) == [("batchadmin.run_execution", [execution])]
    worker()
    wait_for(InstanceSummary.objects.filter(status="COMPLETED").exists)
    assert "batchadmin.run_partition" in (tmp_path / "workers.log").read_text()  # a worker lists its tasks as it starts
