import json
import os

import pytest
from django import forms

from batchadmin import (
    ChunkStep,
    CsvReader,
    InvalidJobDefinition,
    JobExecutionAlreadyRunning,
    JobNotRestartable,
    ModelWriter,
    TaskStep,
    launch,
    operations,
)
from batchadmin.engine.request import LaunchRequest
from batchadmin.models import Amendment, Reject
from batchadmin.reconciliation.balance import balance_of
from batchadmin.testing import assert_restartable, fail_at
from tests.how_to import how_to, in_a_process, kill_9_until_done
from tests.shop.models import Brand, Product
from tests.support import TESTER, Faulty, file_job, make_job, reader_of

pytestmark = pytest.mark.django_db(transaction=True)

MONDAY = ["a,X,Anvil,1.00", "b,X,Bolt,2.00", "c,Y,Cog,3.00"]
TUESDAY = ["a,X,Anvil,1.00", "b,X,Bolt,2.50", "c,Y,Cogwheel,3.00", "d,Y,Drill,4.00", "e,Y,Eye,5.00"]


@pytest.fixture
def page():
    Brand.objects.bulk_create(Brand(code=code) for code in "XY")
    return how_to("catalogue")


@pytest.fixture
def night(csv_file, page):
    def parameters(name, *lines, **options):
        source = csv_file(*lines, header="SKU,Brand code,Name,Price", name=name)
        return {"manifest_id": name, "source": source, "chunk_size": 2, **options}

    launch("sync_catalogue", **parameters("monday", *MONDAY))
    return parameters


def catalogue():
    return [
        ",".join(map(str, row))
        for row in Product.objects.order_by("sku").values_list("sku", "brand__code", "name", "price")
    ]


def test_it_survives_every_interruption_and_kill_9(night):
    tuesday = night("tuesday", *TUESDAY)
    assert assert_restartable("sync_catalogue", tuesday) == 3
    assert kill_9_until_done(lambda: launch("sync_catalogue", **tuesday)) == 2

    changes = [
        (each.key, json.loads(each.before)["price"], json.loads(each.after)["price"])
        for each in Amendment.objects.order_by("pk")
    ]
    assert (catalogue(), changes) == (TUESDAY, [("b", "2.00", "2.50"), ("c", "3.00", "3.00")])
    (step,) = balance_of(Amendment.objects.first().step.job_execution.job_instance_id).steps
    assert (step.written, step.present, step.amended, step.gaps) == (2, 1, 2, [])


@pytest.mark.parametrize("chunk_size", [1, 9])
def test_other_differences_unknown_brands_and_a_second_price_are_rejected(night, chunk_size):
    lines = [
        "a,Y,Anvil,9.00",
        "b,Z,Bolt,2.00",
        "c,Y,Cog,3.00",
        "c,Y,Cog,9.00",
        "d,X,Drill,4.00",
        "d,X,Drill,9.00",
        "e,,Eye,1",
    ]
    launch("sync_catalogue", **night("tuesday", *lines, max_rejects=9, chunk_size=chunk_size))
    assert catalogue() == [*MONDAY, "d,X,Drill,4.00"]
    reasons = dict(Reject.objects.values_list("record", "reason"))
    assert sorted(reasons) == [1, 2, 4, 6, 7] and reasons[2] == "column Brand code: no brand has the code 'Z'"


def test_an_earlier_night_cannot_overwrite_a_later_one(night):
    tuesday = night("tuesday", *TUESDAY[:2], "bad")
    assert launch("sync_catalogue", **tuesday).status == "FAILED"
    assert launch("sync_catalogue", **night("wednesday", *TUESDAY[:2])).steps[0].present == 2
    with pytest.raises(JobNotRestartable, match="came after"):
        launch("sync_catalogue", **tuesday, max_rejects=1)
    with pytest.raises(JobNotRestartable, match="came after"):
        launch("sync_catalogue", **night("resent", *MONDAY), corrects="tuesday")
    assert launch("sync_catalogue", **night("resent", *TUESDAY), corrects="wednesday").status == "COMPLETED"


def test_one_instance_runs_at_a_time_and_a_lost_one_gives_up_its_turn(night, page, monkeypatch):
    def admit(name):
        return operations.admit_here(LaunchRequest.to_launch(page.sync_catalogue, night(name, *TUESDAY)), TESTER)

    assert in_a_process(lambda: admit("lost")) == 0
    admit("running")
    with pytest.raises(JobExecutionAlreadyRunning, match="one instance at a time"):
        admit("second")
    monkeypatch.setattr(
        "batchadmin.engine.launch.serial.refuse_if_busy", lambda *arguments: None
    )  # as when both looked at once
    with pytest.raises(JobExecutionAlreadyRunning):
        admit("racer")


def test_a_reader_without_a_model_gives_typed_values(page, csv_file):
    seen = []
    job = file_job(ChunkStep("load", reader=page.prices_in_cents, writer=lambda items, run: seen.extend(items)))
    result = launch(job, source=csv_file("a;1 250", "b;1,5", header="Sku;Cents"), max_rejects=1, decimal_mark=",")
    assert (seen, result.steps[0].rejected) == ([{"sku": "a", "cents": 1250}], 1)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ModelWriter(Product, update=["price"]),
        lambda: ModelWriter(Product, key="sku", update=["sku"]),
        lambda: CsvReader(Product, lookup={"name": "code"}),
        lambda: CsvReader(fields=["sku"]),
        lambda: CsvReader(fields={"sku": str}),
    ],
)
def test_a_mistake_fails_at_definition(mistake):
    with pytest.raises(InvalidJobDefinition):
        mistake()


def test_a_correction_keeps_the_place_of_what_it_corrects(night):
    launch("sync_catalogue", **night("mon", "a,X,A,1"))
    assert launch("sync_catalogue", **night("tue", "a,Y,A,2", "b,X,B,1")).status == "FAILED"
    launch("sync_catalogue", **night("mon2", "a,X,A,1.5"), corrects="mon")
    assert launch("sync_catalogue", manifest_id="tue", max_rejects=1).status == "COMPLETED"


def test_what_a_later_task_committed_also_keeps_an_earlier_instance_from_restarting():
    steps = TaskStep("fetch", Faulty()), TaskStep("notify", Faulty())
    job = make_job(*steps, identity={"day": forms.IntegerField()}, serial=True)
    assert [launch(job, day=day).status for day in (1, 2)] == ["FAILED", "FAILED"]
    with pytest.raises(JobNotRestartable):
        launch(job, day=1)


def test_two_prices_conflict_even_in_records_of_different_shapes(page):
    row = {"sku": "a", "brand": Brand.objects.first(), "name": "A"}
    Product.objects.create(pk=77, price=1, **row)
    reader = reader_of([row | {"price": 2}, row | {"price": 3, "id": 77}])
    step = ChunkStep("a", reader=reader, writer=ModelWriter(Product, key="sku", update=["price"]))
    assert (launch(make_job(step), max_rejects=1).steps[0].rejected, Product.objects.get().price) == (1, 2)


def test_a_serial_drop_folder_reports_whatever_could_put_prices_back(night, manage, tmp_path):
    def each(*flags):
        code, output = manage("runjob", "sync_catalogue", "--each", f"{tmp_path}/*.csv", *flags)
        return code, output, Product.objects.get(sku="a").price

    night("9.csv", "a,X,A,9"), night("10.csv", "a,X,A,10")
    assert each("--settle=0")[::2] == (0, 10)
    late = night("8.csv", "a,X,A,8")["source"]
    code, output, price = each("--settle=0")
    assert (code, price) == (4, 10) and "8.csv comes before 10.csv" in output
    late.unlink()

    with fail_at("sync", record=1):
        launch("sync_catalogue", **night("fix", "a,X,A,11"), corrects="10.csv")
    assert "is unfinished" in each("--settle=0")[1]
    os.utime(night("9.csv", "a,X,A,99")["source"], (0, 0))
    assert "ManifestMismatch" in each("--marker=.done")[1]
