"""Whatever can be known to fail is refused before a correction changes its first row."""

import csv
import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.db import models
from django.db.models.signals import post_delete

from batchadmin import (
    ChunkStep,
    CorrectionRefused,
    CsvReader,
    InvalidJobParameters,
    ModelWriter,
    QuerySetReader,
    RecordConflict,
    TaskStep,
    launch,
    undo,
)
from batchadmin.models import Action, Amendment, Checkpoint, JobInstance
from batchadmin.reconciliation.balance import balance_of
from jobs.models import Payment, Receipt
from tests.support import deployed, file_job, receipt
from tests.tables import SaltedField, all_that_batchadmin_stores, sql

pytestmark = pytest.mark.django_db(transaction=True)

REPLACE = {"corrects": "A", "amend": True, "missing": "remove"}


def refused(books, kind, message, *records, **options):
    before = books.everything(), JobInstance.objects.count()
    with pytest.raises(kind, match=message):
        books.load("B", *records, **{**REPLACE, **options})
    assert (books.everything(), JobInstance.objects.count()) == before


def test_a_bad_record_refuses_a_correction_of_payments_and_the_old_rows_stay(csv_file, manage):
    launch("import_payments", manifest_id="A", source=csv_file("a,1", "b,2", header="supplier,amount"))
    source = csv_file("a,5", "b,oops", header="supplier,amount", name="mended.csv")
    code, text = manage("runjob", "import_payments", "manifest_id=B", f"source={source}", "--corrects", "A", "--amend")
    assert code == 4 and "would reject 1 record" in text and "record 2 (line 3)" in text and "max_rejects=1" in text
    assert (sorted(Payment.objects.values_list("amount", flat=True)), JobInstance.objects.count()) == ([1, 2], 1)


def test_a_correction_inherits_max_rejects_and_says_so(books, manage):
    books = books()
    books.load("A", "a,1", "b,bad", max_rejects=1)
    command = ["runjob", books.job.name, "manifest_id=B", f"source={books.file('B', 'a,1', 'b,bad')}", "--corrects=A"]
    assert "It would inherit max_rejects=1." in manage(*command, "--plan")[1]
    assert manage(*command, "max_rejects=0")[0] == 4
    assert manage(*command)[0] == 0
    assert "it may set 1 bad record aside." in Action.objects.filter(refused=False).last().outcome


@pytest.mark.parametrize("keyed", [True, False])
@pytest.mark.parametrize(
    "reference",
    [
        {"on_delete": models.PROTECT},
        {"on_delete": models.CASCADE},
        {"on_delete": models.CASCADE, "db_constraint": False},
    ],
)
def test_a_row_that_another_table_refers_to_stays_or_refuses_the_correction(books, make_model, keyed, reference):
    books = books(keyed=keyed)
    notes = make_model(row=models.ForeignKey(books.model, **reference))
    books.load("A", "a,1", "b,2", "c,3", "d,4")
    notes.objects.create(row=books.model.objects.get(code="d"))
    refused(books, CorrectionRefused, f"a row of {notes._meta.db_table} refers to it", "a,1")
    assert books.load("B", "d,4", "e,5", **REPLACE).status == "COMPLETED"
    assert (books.rows(), notes.objects.get().row.code) == ([("d", 4), ("e", 5)], "d")


def test_a_cascade_that_only_the_database_knows_refuses_too(books, request):
    books = books(keyed=False)
    books.load("A", "a,1")
    table = books.model._meta.db_table
    sql(f"CREATE TABLE remarks (row_id integer REFERENCES {table} (id) ON DELETE CASCADE)")
    request.addfinalizer(lambda: sql("DROP TABLE remarks"))
    sql(f"INSERT INTO remarks SELECT id FROM {table}")
    refused(books, CorrectionRefused, "a row of remarks refers to it", "a,2")


def test_rows_that_refer_to_each_other_go_together(books):
    parent = models.ForeignKey("self", models.PROTECT, to_field="code", null=True, blank=True)
    books = books(fields={"parent": parent})
    header = "code,amount,parent"
    books.load("A", "a,1,", "b,1,a", "c,1,b", "d,1,c", header=header)
    refused(books, CorrectionRefused, "refers to it", "d,1,c", header=header)
    result = books.load("B", "w,1,", "x,1,w", "y,1,x", "z,1,y", header=header, **REPLACE)
    assert (result.status, books.rows("code")) == ("COMPLETED", list("wxyz"))
    assert (undo(result.instance, reason="Wrong.").status, books.rows("code")) == ("COMPLETED", list("abcd"))


@pytest.mark.parametrize("by", ["its key", "a look-up"])
@pytest.mark.parametrize(
    ("parent", "message"), [("nobody", "would reject 1 record"), ("b", r"\(line 3\) refers to it")]
)
def test_a_parent_in_the_same_table_must_be_there_afterwards(books, by, parent, message):
    to_field = "code" if by == "its key" else None
    field = models.ForeignKey("self", models.PROTECT, to_field=to_field, null=True, blank=True)
    books = books(fields={"parent": field}, read={} if to_field else {"lookup": {"parent": "code"}})
    books.load("A", "a,1,", "b,2,", header="code,amount,parent")
    refused(books, CorrectionRefused, message, "a,1,", f"c,3,{parent}", header="code,amount,parent")


@pytest.mark.parametrize("save", [False, True])
class TestConstraints:
    @pytest.fixture
    def books(self, books, save):
        positive = models.CheckConstraint(condition=models.Q(amount__gte=0), name=f"positive_{save}")
        fields = {"serial": models.IntegerField(unique=True)}
        books = books(fields=fields, meta={"constraints": [positive]}, writer=lambda model: {"save": save})
        books.load("A", "a,1,1", "b,2,2", "c,3,3", header="code,amount,serial")
        return books

    @pytest.mark.parametrize(
        "records",
        [
            ["a,-1,1"],
            ["x,-1,9"],
            ["a,1,1", "x,1,1"],
            ["x,1,8", "y,1,7", "z,1,8"],
            ["x,1,8", "y,1,7", "x,2,8"],
            ["a,1,2", "b,2,9"],
        ],
    )
    def test_they_are_foreseen(self, books, records):
        refused(books, CorrectionRefused, "would reject 1 record", *records, header="code,amount,serial")

    def test_a_record_can_take_over_the_unique_value_of_a_row_that_goes(self, books):
        assert books.load("B", "a,1,1", "x,2,2", header="code,amount,serial", **REPLACE).status == "COMPLETED"
        assert books.rows("code", "serial") == [("a", 1), ("x", 2)]

    def test_or_that_an_earlier_record_gives_up(self, books):
        assert books.load("B", "b,2,9", "a,1,2", header="code,amount,serial", **REPLACE).status == "COMPLETED"


def test_a_taken_target_refuses_the_correction_of_a_parent(csv_file, tmp_path):
    day = {"target": tmp_path / "day.csv"}
    launch("close_day", manifest_id="A", source=csv_file(receipt(1)), **day)
    with pytest.raises(CorrectionRefused, match=r"day\.csv exists already"):
        launch("close_day", manifest_id="B", source=csv_file(receipt(1, "9.00")), corrects="A", amend=True, **day)
    assert Receipt.objects.get().manifest_id == "A"


def test_a_later_step_may_count_on_the_rows_of_an_earlier_one(books, make_model):
    books = books()
    lines = make_model(
        row=models.OneToOneField(books.model, models.PROTECT), manifest=models.CharField(max_length=9, default="")
    )
    reader = CsvReader(lines, lookup={"row": "code"}, headers={"row": "code"})
    second = ChunkStep("lines", reader=reader, writer=ModelWriter(lines, key="row", provenance="manifest"))
    books.job = deployed(books.job, steps=[*books.job.steps, second])
    books.load("A", "a,1")
    assert (books.load("B", "a,1", "b,2", corrects="A").status, lines.objects.count()) == ("COMPLETED", 2)


def test_what_changes_after_the_launch_is_judged_again_before_the_first_row(books, make_model):
    books = books()
    notes = make_model(row=models.ForeignKey(books.model, models.CASCADE))
    books.load("A", "a,1", "b,2", "c,3")
    refer = TaskStep("refer", lambda run: notes.objects.create(row=books.model.objects.get(code="c")))
    books.job = deployed(books.job, steps=[refer, *books.job.steps])
    result = books.load("B", "a,9", **REPLACE)
    assert (result.error.type, books.rows()) == ("CorrectionRefused", [("a", 1), ("b", 2), ("c", 3)])
    assert launch(books.job, manifest_id="B", missing="keep").status == "COMPLETED"
    assert books.rows() == [("a", 9), ("b", 2), ("c", 3)]


def test_a_model_with_its_own_deleting_needs_its_author_to_choose(books):
    books = books()
    books.load("A", "a,1", "b,2")
    heard = []

    def hear(instance, **details):
        heard.append(instance.code)

    post_delete.connect(hear, sender=books.model)
    refused(books, CorrectionRefused, "would skip its post_delete receivers", "a,1")
    writer = ModelWriter(books.model, key="code", provenance="manifest", save=True)
    books.job = deployed(books.job, steps=[ChunkStep("load", reader=CsvReader(books.model), writer=writer)])
    books.load("B", "a,1", **REPLACE)
    assert (heard, books.rows("code")) == (["b"], ["a"])


class TestMissingRows:
    @pytest.mark.parametrize("provenance", [True, False])
    def test_they_need_an_answer(self, books, provenance):
        books = books(provenance=provenance)
        first = books.load("A", "a,1", "typo,2")
        refused(
            books, CorrectionRefused, "lacks 1 row.*'typo'.*--missing remove", "a,1", "b,2", amend=False, missing=None
        )
        second = books.load("B", "a,1", "b,2", corrects="A", missing="remove")
        assert books.rows() == [("a", 1), ("b", 2)]
        assert json.loads(Amendment.objects.get(kind="removed").before)["amount"] == "2.00"
        assert balance_of(first.instance).balanced and balance_of(second.instance).steps[0].removed == 1

    def test_a_withdrawn_receipt_leaves_the_export(self, csv_file, tmp_path):
        launch("close_day", manifest_id="A", source=csv_file(receipt(1), receipt(2)), target=tmp_path / "a.csv")
        mended = {"source": csv_file(receipt(1)), "target": tmp_path / "b.csv"}
        launch("close_day", manifest_id="B", corrects="A", missing="remove", **mended)
        assert (tmp_path / "b.csv").read_text().splitlines()[1:] == [receipt(1)]

    def test_the_answer_belongs_to_a_correction(self, books):
        books = books()
        for answer, message in [("remove", "belongs to a correction"), ("drop", "not 'drop'")]:
            with pytest.raises(InvalidJobParameters, match=message):
                books.load("A", "a,1", missing=answer)

    def test_a_rejected_or_filtered_record_keeps_its_row(self, books):
        books = books(processor=lambda item, run: item if item["amount"] else None)
        books.load("A", "a,1", "b,2", "c,3", "d,4")
        books.load("B", "a,1", "b,bad", "c,0", max_rejects=1, **REPLACE)
        assert books.rows("code") == ["a", "b", "c"]

    @pytest.mark.parametrize("record", [",2", "x,b,2", "b" * 30 + ",2"])
    def test_a_reject_whose_key_cannot_be_read_blocks_removal(self, books, record):
        books = books()
        books.load("A", "a,1", "b,2")
        refused(books, CorrectionRefused, r"key of record 2 \(line 3\) cannot be read", "a,1", record, max_rejects=1)

    def test_so_does_one_whose_key_a_processor_would_have_made(self, books):
        books = books(processor=lambda item, run: item | {"code": f"X-{item['code']}"})
        books.load("A", "a,1", "b,2")
        refused(books, CorrectionRefused, "cannot be read", "a,1", "b,bad", max_rejects=1)

    def test_a_processor_that_only_tidies_the_key_keeps_the_row_of_a_reject(self, books):
        books = books(processor=lambda item, run: item | {"code": item["code"].upper()})
        books.load("A", "A,1", "b,2", "C,4")
        books.load("B", "A,1", "b,bad", max_rejects=1, **REPLACE)
        assert books.rows("code") == ["A", "B"]

    def test_a_key_that_only_resembles_that_of_a_filtered_record_is_missing(self, books):
        books = books(processor=lambda item, run: item if item["amount"] else None)
        books.load("A", "a,1", "12-3,100")
        books.load("B", "a,1", "1-23,0", **REPLACE)
        assert books.rows("code") == ["a"]

    def test_a_step_that_reads_the_rows_of_an_earlier_one(self, books, make_model):
        def define(queryset, *, keyed):
            table = books(keyed=keyed)
            copies = make_model(
                code=models.CharField(max_length=9, unique=keyed), manifest=models.CharField(max_length=9)
            )
            copy = ChunkStep(
                "copy",
                reader=QuerySetReader(lambda run: queryset(table.model, run).values("id", "code")),
                processor=lambda row, run: {"code": row["code"]},
                writer=ModelWriter(copies, key="code" if keyed else None, provenance="manifest"),
            )
            table.job = deployed(table.job, steps=[*table.job.steps, copy])
            table.load("A", "a,1", "b,2", "c,3")
            assert table.load("B", "a,1", "b,2", "d,4", **REPLACE).status == "COMPLETED"
            return "".join(sorted(copies.objects.values_list("code", flat=True)))

        def by_provenance(model, run):
            return model.objects.filter(manifest=run.manifest.id)

        def all_of_them(model, run):
            return run.rows_of(run.job, run.manifest.id, "load")

        assert [define(all_of_them, keyed=True), define(all_of_them, keyed=False)] == ["abd", "abd"]
        assert [define(by_provenance, keyed=True), define(by_provenance, keyed=False)] == ["abcd", "abd"]

    def test_beside_a_keyed_step_they_can_be_kept_although_another_has_no_key(self, books, make_model):
        books = books()
        lines = make_model(code=models.CharField(max_length=9), manifest=models.CharField(max_length=9))
        keyless = ChunkStep("lines", reader=CsvReader(lines), writer=ModelWriter(lines, provenance="manifest"))
        books.job = deployed(books.job, steps=[*books.job.steps, keyless])
        books.load("A", "a,1", "b,2")
        books.load("B", "a,1", corrects="A", amend=True, missing="keep")
        assert (books.rows("code"), lines.objects.get().code) == (["a", "b"], "a")

    def test_a_key_is_the_same_however_it_is_spelled(self, make_model, csv_file):
        model = make_model(
            {"unique_together": [("rate", "at")]},
            rate=models.DecimalField(max_digits=5, decimal_places=2),
            at=models.DateTimeField(),
            count=models.IntegerField(),
            manifest=models.CharField(max_length=9, default=""),
        )
        writer = ModelWriter(model, key=["rate", "at"], provenance="manifest")
        job = file_job(ChunkStep("load", reader=CsvReader(model), writer=writer))
        header = "rate,at,count"
        first = ["1.5,2026-01-01T12:00:00+02:00,1", "2,2026-01-01T12:00:00Z,1", "3,2026-01-01T12:00:00Z,1"]
        launch(job, manifest_id="A", source=csv_file(*first, header=header))
        second = csv_file("1.50,2026-01-01T11:00:00+01:00,1", "2.0,2026-01-01T13:00:00+01:00,bad", header=header)
        launch(job, manifest_id="B", source=second, max_rejects=1, **REPLACE)
        assert list(model.objects.order_by("rate").values_list("rate", "at")) == [
            (Decimal("1.5"), datetime(2026, 1, 1, 10, tzinfo=UTC)),
            (2, datetime(2026, 1, 1, 12, tzinfo=UTC)),
        ]

    def test_two_steps_on_one_table_cannot_remove_each_others_rows(self, books):
        books = books(processor=lambda item, run: item if item["amount"] < 5 else None)
        writer = ModelWriter(books.model, key="code", provenance="manifest")
        fees = ChunkStep(
            "fees", reader=CsvReader(books.model), processor=lambda item, run: item | {"code": "fee"}, writer=writer
        )
        books.job = deployed(books.job, steps=[*books.job.steps, fees])
        books.load("A", "a,1")
        refused(books, CorrectionRefused, "Another step .* writes the same table", "a,1")


class TestWithoutANaturalKey:
    def test_unchanged_rows_keep_their_primary_keys_and_duplicates_count(self, books):
        books = books(keyed=False)
        books.load("A", "a,1", "b,2", "b,2", "b,2", "c,3")
        a, b1, b2, _, _ = books.rows("pk")
        refused(
            books, RecordConflict, "would remove 2 committed rows", "a,1.00", "b,2", "b,2", amend=False, missing=None
        )
        refused(books, CorrectionRefused, "would double", "a,9", missing="keep")
        step = books.load("B", "z,0", "b,2", "a,1.00", "c,4", "b,2", corrects="A", amend=True).steps[0]
        assert (step.written, step.present, books.rows("pk")[:3]) == (2, 3, [a, b1, b2])
        assert books.rows() == [("a", 1), ("b", 2), ("b", 2), ("c", 4), ("z", 0)]

    def test_a_chain_archives_only_its_differences(self, csv_file):
        def load(number, **options):
            lines = [f"s{each},{each + (each < number)}" for each in range(20)]
            source = csv_file(*lines, header="supplier,amount")
            launch("import_payments", manifest_id=f"M{number}", source=source, **options)

        load(0)
        for number in range(1, 11):
            load(number, corrects=f"M{number - 1}", amend=True)
        assert (Amendment.objects.count(), Payment.objects.count()) == (10, 20)

    def test_a_column_that_the_correction_drops_does_not_keep_its_values(self, books):
        books = books(keyed=False, fields={"note": models.TextField(blank=True)})
        books.load("A", "a,1,old", "b,2,", header="code,amount,note")
        books.load("B", "a,1", "b,2", corrects="A", amend=True)
        assert books.rows("note", "manifest") == [("", "B"), ("", "A")]

    @pytest.mark.parametrize("was_recorded", [True, False])
    def test_nor_does_a_field_that_the_processor_no_longer_gives(self, books, was_recorded):
        books = books(keyed=False, processor=lambda item, run: item | ({"active": False} if voids else {}))
        voids = True
        books.load("A", "a,1")
        if not was_recorded:  # as the first release left it
            Checkpoint.objects.update(output=None)
        voids = False
        books.load("B", "a,1", corrects="A", amend=True)
        assert books.rows("active") == [True]

    @pytest.mark.parametrize("repeat", ["a,1", "a,9"])
    def test_a_key_that_includes_the_provenance_still_tells_a_repeat(self, books, repeat):
        meta = {"unique_together": [("manifest", "code")]}
        books = books(keyed=False, meta=meta, writer=lambda model: {"key": ["manifest", "code"]})
        books.load("A", "a,1", repeat, max_rejects=1)
        books.load("B", "a,1", repeat, "c,3", corrects="A", amend=True)
        assert books.rows() == [("a", 1), ("c", 3)]

    def test_partitions_and_encrypted_fields_are_matched_too(self, books):
        books = books(keyed=False, fields={"card": SaltedField()}, partitions=2)
        header = "code,amount,card"
        books.load("A", "a,1,secret-1", "b,2,secret-2", "c,3,secret-3", header=header)
        books.load("B", "c,3,secret-3", "b,2,secret-9", "a,1,secret-1", header=header, corrects="A", amend=True)
        assert books.rows("card", "manifest") == [("secret-1", "A"), ("secret-9", "B"), ("secret-3", "A")]
        assert "secret" not in all_that_batchadmin_stores()


def test_the_plan_shows_the_totals_and_every_difference(books, manage):
    books = books()
    books.load("A", "a,1", "b,2", "c,30")
    source = books.file("B", "a,1", "b,2.50", "=d,400", "e,bad")
    command = ["runjob", books.job.name, "manifest_id=B", f"source={source}", "--corrects=A", "--plan"]
    plan = manage(*command, "--json")[1]
    assert (plan["needs_amend"], plan["needs_missing"], len(plan["refusals"])) == (True, True, 2)
    assert plan["correction"][0]["totals"] == [
        {"name": "rows", "before": "3", "change": "1", "after": "4", "missing": "1"},
        {"name": "amount", "before": "33.00", "change": "400.50", "after": "433.50", "missing": "30.00"},
    ]
    assert "+370.50" in manage(*command, "--missing=remove")[1]
    rows = list(csv.DictReader(manage(*command, "--missing=remove", "--csv")[1].splitlines()))
    assert [(row["difference"], row["key"]) for row in rows] == [
        ("removed", "c"),
        ("changed", "b"),
        ("added", "'=d"),
        ("rejected", "e"),
    ]
    assert JobInstance.objects.count() == 1
