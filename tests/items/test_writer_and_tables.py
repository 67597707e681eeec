"""Sequences, limits, secrets, and records that leave fields out."""

import hashlib
import json
import uuid
from uuid import uuid4

import pytest
from django.db import connection, models
from django.test.utils import CaptureQueriesContext

from batchadmin import (
    ChunkStep,
    ExternalStep,
    FileReader,
    InvalidJobDefinition,
    ModelWriter,
    QuerySetReader,
    RecordConflict,
    UnreadableInput,
    launch,
)
from batchadmin.models import Amendment
from batchadmin.reconciliation import records
from tests import tables
from tests.sandbox.models import Sale
from tests.support import file_job, make_job, reader_of
from tests.tables import (
    ScrambledField,
    add_trigger,
    all_that_batchadmin_stores,
    as_plain_role,
    column,
    rejects,
    sql,
    write,
)

pytestmark = pytest.mark.django_db(transaction=True)
both_ways = pytest.mark.parametrize("save", [False, True], ids=["bulk", "save"])


def importer(model, processor=None, **writer):
    return file_job(
        ChunkStep("load", reader=FileReader(model), processor=processor, writer=ModelWriter(model, **writer))
    )


def code():
    return models.CharField(max_length=9, unique=True)


def origin():
    return models.CharField(max_length=9, editable=False, blank=True)


@pytest.fixture
def json_lines(csv_file):
    return lambda *objects: csv_file(*map(json.dumps, objects), header=None)


@pytest.fixture
def restarted_at_1000(make_model):
    model = make_model(value=models.IntegerField(default=0))
    sql(f"ALTER TABLE {model._meta.db_table} ALTER id RESTART WITH 1000")
    return model


@pytest.mark.postgres_only
@pytest.mark.parametrize(("supplied", "following"), [(9, 1000), (999, 1000), (1000, 1001), (2000, 2001)])
def test_a_sequence_never_moves_backwards(restarted_at_1000, supplied, following):
    write(restarted_at_1000, [{"id": supplied}])
    assert restarted_at_1000.objects.create().pk == following


@pytest.mark.postgres_only
@pytest.mark.parametrize("right", ["SELECT", "USAGE"])
def test_a_role_that_cannot_set_the_sequence_imports_lower_ids_and_is_told_what_higher_ones_need(
    restarted_at_1000, right
):
    with as_plain_role(f"{right} ON SEQUENCE {restarted_at_1000._meta.db_table}_id_seq"):
        assert write(restarted_at_1000, [{"id": 9}]).status == "COMPLETED"
        assert (
            "GRANT SELECT, UPDATE ON SEQUENCE" in write(restarted_at_1000, [{"id": 5000}], max_rejects=1).error.message
        )
    assert column(restarted_at_1000, "id") == ["9"] and restarted_at_1000.objects.create().pk >= 1000


@pytest.mark.postgres_only
def test_a_role_without_rights_to_the_sequence_imports_ids_below_a_stored_one(restarted_at_1000):
    restarted_at_1000.objects.create()
    with as_plain_role():
        assert write(restarted_at_1000, [{"id": 9}]).status == "COMPLETED"
        assert "GRANT" in write(restarted_at_1000, [{"id": 1001}]).error.message


@pytest.mark.postgres_only
@both_ways
def test_a_value_too_large_for_its_index_is_a_reject(make_model, save):
    model = make_model(value=models.TextField(db_index=True))
    large = "".join(hashlib.sha256(bytes([number])).hexdigest() for number in range(100))
    items = [{"value": value} for value in ("a", large, "b")]
    assert write(model, items, save=save).error.message.startswith("Record 2 is bad")
    assert (rejects(write(model, items, save=save, max_rejects=1)), column(model)) == ([2], ["a", "b"])


def test_a_trigger_can_reject_a_record_of_the_jobs_own_writer(make_model):
    model = make_model(value=models.IntegerField())
    add_trigger(model, "BEFORE INSERT", "RAISE 'No twos'", "SELECT RAISE(ABORT, 'No twos')")

    def create(values, run):
        model.objects.bulk_create(model(value=value) for value in values)

    result = launch(make_job(ChunkStep("load", reader=reader_of([1, 2, 3]), writer=create)), max_rejects=1)
    assert (rejects(result), column(model)) == ([2], ["1", "3"])


@pytest.mark.postgres_only
@pytest.mark.parametrize("body", ["PERFORM no_such_function()", "RAISE 'Later' USING ERRCODE = '53000'"])
def test_a_broken_trigger_or_an_outage_rejects_nothing(make_model, body):
    model = make_model(value=models.IntegerField())
    add_trigger(model, "BEFORE INSERT", body, "")
    result = write(model, [{"value": 2}], max_rejects=9)
    assert (result.status, rejects(result)) == ("FAILED", [])


@pytest.mark.postgres_only
def test_rows_that_a_trigger_sends_to_a_child_table_are_written(make_model):
    model = make_model(value=models.IntegerField(primary_key=True))
    table = model._meta.db_table
    sql(f"CREATE TABLE {table}_twos () INHERITS ({table})")
    add_trigger(model, "BEFORE INSERT", f"INSERT INTO {table}_twos VALUES (NEW.*); RETURN NULL", "")
    (step,) = write(model, [{"value": value} for value in (1, 2, 2, 3)]).steps
    assert (step.written, step.present, column(model)) == (3, 1, ["1", "2", "3"])


@both_ways
@pytest.mark.parametrize("limit", [0, 3])
def test_looking_for_bad_records_ends_once_the_limit_is_passed(save, limit):
    items = [{"reference": str(number), "amount": -1} for number in range(3000)]
    with CaptureQueriesContext(connection) as queries:
        result = write(Sale, items, key="reference", save=save, max_rejects=limit)
    assert result.error.message.startswith(f"Record {limit + 1} is bad")
    assert len(queries) < 300 and not Sale.objects.exists()


@both_ways
@pytest.mark.parametrize("processor", [None, lambda item, run: {**item}], ids=["direct", "processed"])
def test_an_absent_key_leaves_a_stored_field_alone_and_gives_a_new_row_its_default(
    make_model, json_lines, save, processor
):
    model = make_model(
        code=code(),
        name=models.CharField(max_length=9, blank=True),
        price=models.IntegerField(default=5),
        stock=models.IntegerField(db_default=7),
    )
    model.objects.bulk_create(model(code=each, name="old", price=1, stock=1) for each in "abcd")
    source = json_lines(
        {"code": "a", "price": 2},
        {"code": "b", "name": "new", "stock": 3},
        {"code": "c", "name": None},
        {"code": "d"},
        {"code": "e"},
    )
    job = importer(model, processor, key="code", update=["name", "price", "stock"], save=save)

    (step,) = launch(job, source=source).steps
    assert (step.error, step.amended, step.present, step.written) == (None, 3, 1, 1)
    assert list(model.objects.order_by("code").values_list("code", "name", "price", "stock")) == [
        ("a", "old", 2, 1),
        ("b", "new", 1, 3),
        ("c", "", 1, 1),
        ("d", "old", 1, 1),
        ("e", "", 5, 7),
    ]


def test_a_processor_may_fill_in_an_absent_key(make_model, json_lines):
    model = make_model(code=code(), name=models.CharField(max_length=9, blank=True))
    model.objects.create(code="a", name="old")
    job = importer(model, lambda item, run: item | {"name": item["name"] or "none"}, key="code", update="name")
    launch(job, source=json_lines({"code": "a"}, {"code": "b", "name": "b"}))
    assert column(model, "name") == ["b", "none"]


SECRET_FIELDS = [tables.ScrambledField, tables.SaltedField, tables.BytesField, tables.SqlScrambledField]


@pytest.mark.parametrize("kind", SECRET_FIELDS)
@both_ways
def test_an_encrypted_value_is_never_readable_in_our_tables_or_messages(make_model, csv_file, kind, save):
    def at_most_nine(value):
        if len(value) > 9:
            raise models.fields.exceptions.ValidationError(f"{value} is too long.")

    def source(*lines):
        return csv_file(*lines, header="code,value,number")

    model = make_model(
        code=code(), value=kind(validators=[at_most_nine]), number=models.IntegerField(), origin=origin()
    )
    job = importer(model, key="code", provenance="origin", save=save)
    bad_records = ["a,secret9,1", "x,secret99999,1", "y,secret9,one"]
    failed = launch(job, source=source("a,secret1,1", "b,secret2,1", "c,secret3,1", *bad_records))
    assert failed.status == "FAILED" and len(rejects(launch(job, max_rejects=3))) == 3
    held = model.objects.values_list(models.expressions.RawSQL("value", []), flat=True)
    before = held.get(code="a")

    correction = {"manifest_id": "N", "corrects": "M", "source": source("a,secret4,1", "b,secret2,1")}
    with pytest.raises(RecordConflict) as refusal:
        launch(job, **correction)
    (step,) = launch(job, amend=True, missing="keep", **correction).steps

    assert (step.amended, step.present, model.objects.get(code="a").value) == (1, 1, "secret4")
    assert "secret" not in f"{all_that_batchadmin_stores()} {refusal.value}".replace("test_an_encrypted", "")
    change = Amendment.objects.get(kind="amended")
    in_history = [json.loads(each)["value"] for each in (change.before, change.after)]
    assert in_history == [each if isinstance(each, str) else each.hex() for each in (before, held.get(code="a"))]


def test_the_archive_of_replaced_rows_and_the_rejects_of_a_queryset_hide_it_too(make_model, csv_file):
    model = make_model(value=tables.SaltedField(), origin=origin())
    job = importer(model, provenance="origin")
    launch(job, source=csv_file("secret1", header="value"))
    launch(job, manifest_id="N", corrects="M", amend=True, source=csv_file("secret2", header="value"))
    step = ChunkStep(
        "read", reader=QuerySetReader(model.objects.values()), writer=lambda rows, run: run.reject(rows[0], "No")
    )

    assert rejects(launch(make_job(step), max_rejects=1)) == [1]
    assert Amendment.objects.get().kind == "removed" and "secret" not in all_that_batchadmin_stores()


def test_a_field_that_only_changes_its_values_keeps_the_text_of_rejects(make_model, csv_file):
    model = make_model(value=tables.LowerCaseField(max_length=2))
    result = launch(importer(model), source=csv_file("ABC", header="value"), max_rejects=1)
    assert rejects(result, "text") == ["ABC"]


@pytest.mark.parametrize("kind", [tables.LowerCaseField, tables.ScrambledField])
@both_ways
def test_a_key_that_its_field_changes_is_known_again_and_amended(make_model, csv_file, kind, save):
    model = make_model(code=kind(max_length=20, unique=True), value=models.IntegerField(), origin=origin())
    job = importer(model, key="code", provenance="origin", save=save)
    first = launch(job, source=csv_file("KeyA,1", "KeyB,2", "KeyC,3", "KeyA,1", header="code,value"))
    source = csv_file("KeyA,1", "KeyB,5", "KeyB,6", header="code,value")
    correction = {"manifest_id": "N", "corrects": "M", "amend": True, "missing": "keep"}
    second = launch(job, source=source, chunk_size=1, max_rejects=1, **correction)

    assert (first.steps[0].present, second.steps[0].present, rejects(second), column(model)) == (
        1,
        1,
        [3],
        ["1", "3", "5"],
    )
    stored = {key: model._meta.get_field("code").get_prep_value(key) for key in ("KeyB", "KeyC")}
    assert [each.outcome for each in records.find(stored["KeyB"])] == ["written", "amended", "rejected"]
    assert list(Amendment.objects.filter(kind="missing").values_list("key", flat=True)) == [stored["KeyC"]]


@pytest.mark.parametrize("kind", [tables.SaltedField, tables.SqlScrambledField])
def test_a_key_that_may_be_stored_differently_each_time_is_refused(make_model, kind):
    with pytest.raises(InvalidJobDefinition, match="another key"):
        write(make_model(value=kind(unique=True)), [{"value": "a"}], key="value")


def test_an_empty_cell_is_the_default_of_a_blank_json_field(make_model, csv_file):
    model = make_model(code=code(), value=models.JSONField(default=dict, blank=True))
    assert launch(importer(model), source=csv_file("a,", "b,[1]", header="code,value")).error is None
    assert list(model.objects.order_by("code").values_list("value", flat=True)) == [{}, [1]]


@pytest.mark.parametrize(("depth", "rejected"), [(100, []), (101, [1, 2]), (900, [1, 2]), (50_000, [1, 2])])
def test_json_past_the_nesting_limit_is_a_clear_reject(make_model, csv_file, depth, rejected):
    model, line = make_model(code=code(), value=models.JSONField()), f"a,{'[' * depth}{']' * depth}"
    result = launch(importer(model, key="code"), source=csv_file(line, line, "b,1", header="code,value"), max_rejects=2)
    assert (result.error, rejects(result)) == (None, rejected)
    assert all("more than 100 deep" in reason for reason in rejects(result, "reason"))


def test_a_column_for_a_field_that_is_not_editable_is_asked_about(make_model, csv_file):
    model = make_model(id=models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False), code=code())
    job, given = importer(model), uuid.UUID(int=1)
    with pytest.raises(UnreadableInput, match=r"column 'ID'.* not editable; to read it, add columns=id=ID"):
        launch(job, source=csv_file(f"{given},a", header="ID,code"))

    launch(job, source=csv_file(f"{given},a", header="ID,code"), columns="id=ID")
    launch(job, manifest_id="N", source=csv_file("17,b", header="ID,code"), columns="id=")
    launch(job, manifest_id="O", source=csv_file("c", header="code"))
    assert (model.objects.get(pk=given).code, column(model, "code")) == ("a", ["a", "b", "c"])


@pytest.mark.parametrize("as_dicts", [False, True])
def test_an_unsettled_call_does_not_store_an_encrypted_value(make_model, as_dicts):
    model, sent = make_model(value=ScrambledField(), __str__=lambda row: row.value), []
    model.objects.create(value="top secret")

    def call(row, idempotency_key, run):
        sent.append(row["value"] if as_dicts else row.value)
        if len(sent) == 1:
            raise TimeoutError

    rows = QuerySetReader(model.objects.values() if as_dicts else model.objects.all())
    job = make_job(ExternalStep("call", reader=rows, call=call, repeatable=True))
    assert launch(job).status == "FAILED"
    assert "top secret" not in all_that_batchadmin_stores()
    assert (launch(job).status, sent) == ("COMPLETED", ["top secret"] * 2)


def test_the_jobs_own_code_sees_the_default_of_an_absent_key(make_model, json_lines):
    model, seen = make_model(code=code(), on=models.BooleanField(default=True), n=models.IntegerField(db_default=7)), []
    job = importer(model, lambda item, run: seen.append(item), key="code")
    launch(job, source=json_lines({"code": "a", "on": False, "n": 1}, {"code": "b"}))
    assert seen[1] == {"code": "b", "on": True, "n": 7}


def test_an_absent_key_whose_value_only_the_database_knows_is_a_reject(make_model, json_lines):
    model = make_model(code=code())
    job = file_job(ChunkStep("load", reader=FileReader(model, fields=["id", "code"]), writer=ModelWriter(model)))
    assert rejects(launch(job, source=json_lines({"id": 5, "code": "a"}, {"code": "b"}), max_rejects=1)) == [2]


def test_an_absent_key_that_a_processor_renames_does_not_blank_the_field(make_model, json_lines):
    model = make_model(code=code(), name=models.CharField(max_length=9, blank=True))
    model.objects.bulk_create(model(code=each, name="old") for each in "abc")
    step = ChunkStep(
        "load",
        reader=FileReader(fields={"sku": models.CharField(), "title": models.CharField(blank=True)}),
        processor=lambda item, run: {"code": item["sku"], "name": item["title"]},
        writer=ModelWriter(model, key="code", update="name"),
    )
    source = json_lines({"sku": "a"}, {"sku": "b", "title": "new"}, {"sku": "c", "title": ""}, {"sku": "d"})
    (reason,) = rejects(launch(file_job(step), source=source, max_rejects=1), "reason")
    assert "it lacks title" in reason
    assert list(model.objects.order_by("code").values_list("name", flat=True)) == ["old", "new", "", ""]


def test_a_column_for_a_time_stamp_is_asked_about(make_model, csv_file):
    model = make_model(code=code(), created=models.DateField(auto_now_add=True))
    job, source = importer(model), csv_file("a,2019-05-20", header="code,created")
    with pytest.raises(UnreadableInput, match="not editable"):
        launch(job, source=source)
    launch(job, source=source, columns="created=created")
    assert column(model, "created") == ["2019-05-20"]


@pytest.mark.postgres_only
@both_ways
def test_a_trigger_that_changes_values_lets_a_correction_through(make_model, csv_file, save):
    model = make_model(code=code(), value=models.CharField(max_length=9), origin=origin())
    add_trigger(model, "BEFORE INSERT OR UPDATE", "NEW.value = upper(NEW.value)", "", condition="true")
    job = importer(model, key="code", provenance="origin", save=save)
    launch(job, source=csv_file("a,x", "b,y", header="code,value"))
    result = launch(job, manifest_id="N", corrects="M", amend=True, source=csv_file("a,x", "b,z", header="code,value"))
    assert (result.error, column(model)) == (None, ["X", "Z"])
    result = write(model, [{"code": "a", "value": "x"}], key="code", update="value", save=save, max_rejects=1)
    assert "stayed as it was" in rejects(result, "reason")[0]  # as when a trigger returns the old row


@pytest.mark.postgres_only
@both_ways
def test_a_rejected_record_does_not_move_the_sequence(make_model, save):
    model = make_model(id=models.AutoField(primary_key=True), value=models.IntegerField())
    sql(f"ALTER TABLE {model._meta.db_table} ADD CHECK (value > 0)")
    result = write(model, [{"id": 1, "value": 1}, {"id": 2**31 - 1, "value": 0}], save=save, max_rejects=1)
    assert (rejects(result), model.objects.create(value=1).pk) == ([2], 2)


@pytest.mark.postgres_only
def test_ids_that_others_draw_while_the_sequence_is_looked_at_are_not_handed_out_again(make_model):
    model, drawn = make_model(value=models.IntegerField(default=0)), []

    def draw_first(execute, statement, *arguments):
        if "setval" in statement:
            drawn.extend(sql(f"SELECT nextval('{model._meta.db_table}_id_seq') FROM generate_series(1, 5)"))
        return execute(statement, *arguments)

    with connection.execute_wrapper(draw_first):
        write(model, [{"id": 2}])
    assert model.objects.create().pk > max(drawn)[0]


@pytest.mark.parametrize("through_a_function", [False, True])
def test_values_in_the_wrong_column_are_not_stored_for_a_model_that_encrypts(make_model, csv_file, through_a_function):
    model = make_model(number=models.IntegerField(), value=ScrambledField(), code=code())
    fields = {"number": models.IntegerField(), "value": models.CharField(max_length=7), "code": models.CharField()}
    writer = ModelWriter(model, key="code")
    step = {"reader": FileReader(model), "writer": writer}
    if through_a_function:
        step = {"reader": FileReader(fields=fields), "writer": lambda items, run: writer(items, run)}
    source = csv_file("secret1,2,b", "1,x,a", "3,y,secret2,c", "4,secret3,a", header="number,value,code")
    result = launch(file_job(ChunkStep("load", **step)), source=source, max_rejects=3, chunk_size=1)
    assert rejects(result, "reason")[0] == "column number: (hidden) is not a number"
    assert "secret" not in all_that_batchadmin_stores()


def test_an_absent_key_gets_no_random_default_by_which_a_record_is_known(make_model, json_lines):
    model = make_model(token=models.UUIDField(default=uuid4, unique=True), other=models.UUIDField(default=uuid4))
    token, other = {"token": str(uuid4())}, {"other": str(uuid4())}
    source = json_lines(token, other, {"token": str(uuid4())} | other)
    step = ChunkStep(
        "load", reader=FileReader(model, fields=["token", "other"]), writer=ModelWriter(model, key="token")
    )
    assert rejects(launch(file_job(step), source=source, max_rejects=1)) == [2]
    step = ExternalStep("call", reader=FileReader(model), key=lambda item: item["token"], call=lambda *sent: None)
    assert rejects(launch(file_job(step), source=source, max_rejects=2)) == [1, 2]
