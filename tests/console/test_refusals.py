"""A refusal gives the command line flags, and the console links."""

import re
from html import unescape

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from batchadmin import launch
from batchadmin.console.refusals import refusal_html
from batchadmin.engine.external.unknown_outcomes import outcome_unknown
from batchadmin.errors import JobChanged
from batchadmin.models import Intent
from tests.console.support import send_launch
from tests.support import HEADER, receipt

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("no_workers")]

LAUNCH = "/jobs/import_receipts/launch/"


def links(html):
    ways = re.search(r'<span class="ways-forward">(.*?)</span>', html)[1]
    return [unescape(url) for url in re.findall(r'href="([^"]*)"', ways)]


def upload(path):
    return {"source:upload": SimpleUploadedFile("day.csv", path.read_bytes())}


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "day.csv"
    path.write_text(f"{HEADER}\n{receipt(1)}\n")
    return path


def test_a_duplicate_upload_leads_to_the_first_import_and_escapes_its_id(console, source):
    first = launch("import_receipts", manifest_id="<b>{x}", source=source).instance
    shown = send_launch(console, LAUNCH, {"manifest_id": "N", **upload(source)}).text
    assert links(shown) == [f"/instances/{first}/", f"/instances/{first}/correct/"]
    assert "day.csv has the same bytes" in shown and "imported twice." in shown and "--corrects" not in shown
    assert "correction of &lt;b&gt;{x}" in shown and "<b>{x}" not in shown
    assert "--corrects" not in console.get("/audit/").text


def test_a_child_s_file_is_corrected_through_its_parent(console, failed_family, bad_third):
    parent, child = failed_family
    with open(bad_third, "rb") as file:
        shown = send_launch(console, LAUNCH, {"manifest_id": "N", "source:upload": file}).text
    assert links(shown) == [f"/instances/{child}/plan/", f"/instances/{parent}/correct/"]


def test_the_command_line_gives_the_same_ways_as_flags_and_as_json(manage, source):
    first = launch("import_receipts", manifest_id="M", source=source).instance
    error = manage("runjob", "import_receipts", "manifest_id=N", f"source={source}", "--json")[1]["error"]
    assert error["message"].endswith("imported twice; to read it again in place of M, give --corrects M.")
    assert error["ways_forward"] == [
        {"kind": "open", "instance": first},
        {"kind": "correct", "manifest": "M", "instance": first},
    ]


def test_changed_input_leads_to_a_correction_from_the_plan_a_flash_and_a_bulk_result(
    console, failed, instance_url, bad_third
):
    with open(bad_third, "a") as file:
        file.write(f"{receipt(9)}\n")
    in_bulk = {"action": "restart", "confirmed": "", "selected": f"{failed.instance}:1"}
    for answer in (
        console.get(f"{instance_url}plan/"),
        console.post(f"{instance_url}restart/", follow=True),
        console.post("/instances/bulk/", in_bulk, follow=True),
    ):
        assert links(answer.text) == [f"{instance_url}correct/"]
        assert "Restore the original file." in answer.text and "--corrects" not in answer.text


def test_a_correction_is_always_previewed_first(console, source):
    first = launch("import_receipts", manifest_id="M", source=source).instance
    header, row = source.read_text().splitlines()
    source.write_text(f"{header}\n{re.sub(r'[0-9]+[.][0-9]+', '987.65', row)}\n")
    address = f"/instances/{first}/correct/"
    shown = send_launch(console, address, {"manifest_id": "M-r2", **upload(source)}).text
    assert "Amend 1 row and launch the correction" in shown and "--amend" not in shown and "--plan" not in shown


def test_the_correction_form_can_be_for_a_later_manifest_than_the_instance_s(console, instance_url):
    answer = console.get(f"{instance_url}correct/?manifest=M-r2")
    assert answer.context["corrects"] == "M-r2" and answer.context["form"]["manifest_id"].value() == "M-r3"


def test_a_changed_job_leads_to_the_changes():
    refusal = JobChanged(["Step <a> is new."])
    refusal.instance_id = 7
    shown = refusal_html(refusal)
    assert links(shown) == ["/instances/7/plan/#changes", "/instances/7/"]
    assert "Step &lt;a&gt; is new." in shown and "--accept" not in shown and "--accept-changes" in str(refusal)


def test_an_unknown_outcome_leads_to_the_instance_that_made_the_call():
    refusal = outcome_unknown(Intent(instance_id=7, key="2", idempotency_key="k"))
    assert links(refusal_html(refusal)) == ["/instances/7/#no-restart"]
    assert "batch settle" not in refusal_html(refusal) and str(refusal).endswith("`batch settle 7`.")
    assert "href" not in refusal_html(refusal, with_links=False)


def test_an_option_is_offered_with_its_condition(console, source):
    launch("import_receipts", manifest_id="M", source=source)
    first_bytes = upload(source)
    source.write_text(f"{source.read_text()}{receipt(2)}\n")
    launch("import_receipts", manifest_id="M-r2", source=source, corrects="M")
    shown = send_launch(console, LAUNCH, {"manifest_id": "N", **first_bytes}).text
    assert '<button form="launch" name=":set" value="same_bytes_as=M">' in shown
    assert "They were loaded there by mistake and belong here</button>" in shown
