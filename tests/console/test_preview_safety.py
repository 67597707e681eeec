"""A preview shows nothing that it should not, and nothing is launched that it did not show."""

import gzip

import pytest
from django.db import connection, models

from batchadmin import ChunkStep, CsvReader, JobStep, ModelWriter, SourceField, forward, launch, register
from batchadmin.console import background
from batchadmin.console.drafts import draft_in
from batchadmin.models import Action, JobInstance, LaunchCheck, Reject
from jobs.batch import import_receipts
from tests.console.test_guided_import import PAYMENTS, upload
from tests.sandbox.models import Entry
from tests.support import file_job, load_step, make_job, receipt, task
from tests.tables import ScrambledField

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def preview_of(open_page):
    def preview(content, *steps):
        return open_page(f"/jobs/{register(file_job(*steps)).name}/launch/").press("Preview", **upload(content))

    return preview


def test_the_button_of_a_way_forward_cannot_leave_the_consoles_folders(open_page, console, csv_file, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "pay.csv").write_text("Supplier,Amount\nSECRET,1\n")
    form = {"manifest_id": "M", "source": csv_file(receipt(1)), "target": "out.csv"}
    assert "SECRET" not in console.post(PAYMENTS, form | {":set": f"source={outside}/pay.csv"}, follow=True).text
    console.post("/jobs/close_day/launch/", form | {":set": f"target={outside}/out.csv", ":launch": ""})
    assert not JobInstance.objects.exists()


def test_a_parent_does_not_launch_a_server_file_that_has_changed(open_page, csv_file):
    step = JobStep("import", import_receipts, parameters=forward("manifest_id", "source"))
    job = register(make_job(step, identity=import_receipts.identity, options={"source": SourceField()}))
    preview = open_page(f"/jobs/{job.name}/launch/").press("Preview", manifest_id="M", source=csv_file(receipt(1)))
    csv_file(receipt(1, "999.00"))
    again = preview.confirm()
    assert "Total amount 999.00" in again.text and not JobInstance.objects.exists()
    assert "Attempt 1 completed" in again.confirm().text


@pytest.mark.parametrize("hidden_by", ["the model", "the writer", "another step", "the reader"])
def test_encrypted_values_are_neither_shown_nor_stored(preview_of, make_model, hidden_by):
    model = make_model(number=models.IntegerField(), iban=ScrambledField())
    plain = CsvReader(fields={"number": models.IntegerField(), "iban": models.TextField()})
    scrambled = CsvReader(fields={"number": models.IntegerField(), "iban": ScrambledField()})
    steps = {
        "the model": [load_step(model)],
        "the writer": [ChunkStep("load", reader=plain, writer=ModelWriter(model))],
        "another step": [ChunkStep("first", reader=CsvReader(Entry), writer=ModelWriter(Entry)), load_step(model)],
        "the reader": [ChunkStep("load", reader=scrambled, writer=lambda items, run: None)],
    }
    preview = preview_of("number,iban\n1,SECRET\nx,SECRET\n", *steps[hidden_by])
    assert "Preview nothing has been stored" in preview.text
    assert "SECRET" not in preview.text + LaunchCheck.objects.get().result_text
    preview.confirm(max_rejects="1").confirm()
    assert Reject.objects.exists() and not Reject.objects.filter(text__contains="SECRET").exists()


def test_only_an_operator_downloads_the_input_of_an_encrypted_field(preview_of, make_model, client, user_with):
    model = make_model(number=models.IntegerField(), iban=ScrambledField())
    preview_of("number,iban\n1,SECRET\n", load_step(model)).confirm()
    address = f"/instances/{JobInstance.objects.get().pk}/files/input/"
    assert b"SECRET" in b"".join(client.get(address).streaming_content)
    client.force_login(user_with("view_jobinstance"))
    assert client.get(address).status_code == 403


def test_nor_does_a_viewer_get_it_through_a_parent(make_model, csv_file, client, user_with):
    child = register(file_job(load_step(make_model(number=models.IntegerField(), iban=ScrambledField()))))
    parent = file_job(JobStep("load", child, parameters=forward("manifest_id", "source")))
    result = launch(parent, source=csv_file("1,SECRET", header="number,iban"), keep_source=True)
    client.force_login(user_with("view_jobinstance"))
    assert client.get(f"/instances/{result.instance}/files/input/").status_code == 403


def test_a_table_with_neither_key_nor_provenance_has_totals_and_a_warning_of_repeats(preview_of, make_model):
    model = make_model(sku=models.CharField(max_length=9), price=models.DecimalField(max_digits=9, decimal_places=2))
    model.objects.create(sku="A", price=1)
    preview = preview_of("sku,price\nA,1\n", load_step(model))
    assert "Total price 1" in preview.text and "stored a second time" in preview.text


def test_a_column_can_be_left_out_while_a_doubt_is_open(open_page):
    asked = open_page(PAYMENTS).press("Preview", manifest_id="M", **upload("Supplier,Amount,Date\nAsh,1,01/02/2026"))
    assert "Unused columns Date" in asked.press("Preview", **{":column:paid_on": ""}).text


def test_a_manifest_in_the_address_may_hold_nul(open_page, instance_url):
    assert "Correct a\\x00b" in open_page(f"{instance_url}correct/?manifest=a%00b").text


def test_a_damaged_archive_is_refused_in_words(open_page):
    packed = gzip.compress("\n".join(["Supplier,Amount", *(f"S{n * 7919},{n}" for n in range(500))]).encode())
    assert "cut short" in open_page(PAYMENTS).press("Preview", manifest_id="M", **upload(packed[:1000])).text


def test_sql_that_needs_an_earlier_step_is_a_warning(preview_of):
    def look_up(item, run):
        with connection.cursor() as cursor:
            cursor.execute("SELECT * FROM made_by_the_first_step")

    preview = preview_of("number\n1\n", task("stage"), load_step(Entry, processor=look_up))
    assert "made_by_the_first_step" in preview.text and preview.confirm_label == "Launch anyway"


def test_a_slow_processor_leaves_the_request_within_its_first_chunk(preview_of, monkeypatch):
    processed = []
    monkeypatch.setattr(background, "SECONDS_IN_A_REQUEST", 2)
    monkeypatch.setattr(background, "start_detached", lambda *arguments, **options: None)
    monkeypatch.setattr(background, "time", type("Clock", (), {"monotonic": lambda: len(processed)}))
    preview = preview_of("number\n" + "1\n" * 50, load_step(Entry, processor=lambda item, run: processed.append(item)))
    assert "Checking the input" in preview.text and len(processed) == 3


URLS_WITH_A_SECRET = [
    "sftp://bank:hunter2@bank.example/a.csv",
    " storage://bank:hunter2@bank.example/a.csv",
    "https://bank.example/a?Signature=hunter2",
]


@pytest.mark.parametrize("url", URLS_WITH_A_SECRET)
@pytest.mark.parametrize("field", ["source", "target"])
def test_a_launch_form_does_not_store_the_secret_of_a_mistaken_url(open_page, field, url):
    page = open_page("/jobs/close_day/launch/").press("Preview", manifest_id="M", **{field: url})
    assert page.value_of(field).endswith("://…") and page.response.context["form"].has_error(field)
    stored = [*LaunchCheck.objects.values(), *Action.objects.values()]
    assert "hunter2" not in page.response.text + str(stored)


@pytest.mark.parametrize("url", URLS_WITH_A_SECRET)
@pytest.mark.parametrize("action", ["plan", "restart"])
def test_nor_does_a_restart_form_put_it_in_the_next_address(console, instance_url, action, url):
    response = console.post(f"{instance_url}{action}/", {"source": url}, follow=True)
    assert draft_in(response.wsgi_request)["values"]["source"].endswith("://…")
    assert response.context["form"].has_error("source") and "hunter2" not in response.text
