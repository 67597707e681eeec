"""An import with only a browser: the questions, the preview, saved layouts, and checks that take long."""

from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from batchadmin import InvalidJobParameters, UnreadableInput, conf, launch
from batchadmin.console import background
from batchadmin.console.views import waiting as waiting_view
from batchadmin.models import Action, JobInstance, LaunchCheck, Manifest, SavedLayout
from tests.console.page import Page
from tests.console.support import HTMX, amounts
from tests.files.support import payments, workbook_of
from tests.mending import Spreadsheet
from tests.support import HEADER, receipt

pytestmark = pytest.mark.django_db(transaction=True)

RECEIPTS = "/jobs/import_receipts/launch/"
PAYMENTS = "/jobs/import_payments/launch/"
SPENDING = "Spending over 500\n\nRef,Beneficiary,Net Amount,When\n71,Ash,100.00,01/02/2026\n72,Beech,75.50,03/02/2026\n"


def upload(content, name="day.csv"):
    return {"source:upload": SimpleUploadedFile(name, content if isinstance(content, bytes) else content.encode())}


def receipts_file(*lines):
    return upload("\n".join([HEADER, *lines]))


@pytest.fixture
def answered(open_page):
    """The preview of SPENDING, once its questions have been answered."""
    asked = open_page(PAYMENTS).press("Preview", manifest_id="FEB", **upload(SPENDING))
    asked = asked.press("Preview with these columns", **{":column:supplier": "Beneficiary"})
    return asked.press("01/02/2026 is 1 February 2026")


def test_with_nothing_to_ask_it_is_upload_look_and_launch(open_page):
    preview = open_page(RECEIPTS).press("Preview", manifest_id="M", **receipts_file(receipt(1), receipt(2, "1234.5")))
    assert "2 new 0 already present 0 changed 0 bad" in preview.text and "Total amount 1,236.00" in preview.text
    assert "3 R2 Leeds" in preview.text and "1234.50" in preview.text
    assert not JobInstance.objects.exists() and "Save the layout" not in preview.labels
    assert "Attempt 1 completed" in preview.confirm().text and amounts() == {"R1": "1.50", "R2": "1234.50"}


def test_each_field_has_a_list_of_columns_with_samples_and_a_suggestion(open_page):
    asked = open_page(PAYMENTS).press("Preview", manifest_id="FEB", **upload(SPENDING))
    assert "Which column holds each field?" in asked.text and "Beneficiary: Ash · Beech" in asked.text
    chosen = [asked.value_of(f":column:{name}") for name in ("supplier", "amount", "paid_on")]
    assert chosen == ["", "Net Amount", "When"] and asked.confirm_label is None
    assert "Unused columns their values are not stored Ref: 71 · 72 Beneficiary" in asked.text
    assert "no column for supplier" in asked.press("Preview with these columns").text


@pytest.mark.parametrize(
    ("answer", "day"), [("01/02/2026 is 1 February 2026", "2026-02-01"), ("01/02/2026 is 2 January 2026", "2026-01-02")]
)
def test_a_doubt_is_a_choice_between_readings_of_the_file_s_own_value(open_page, answer, day):
    asked = open_page(RECEIPTS).press("Preview", manifest_id="M", **receipts_file("R1,York,01/02/2026,1.00,GBP,"))
    assert f"R1 York {day}" in asked.press(answer).text


def test_so_is_a_doubt_about_the_decimal_mark(open_page):
    asked = open_page(RECEIPTS).press("Preview", manifest_id="M", **receipts_file(receipt(1, '"1,200"')))
    assert "1,200 is 1 and 200 thousandths" in asked.labels
    assert "Total amount 1,200.00" in asked.press("1,200 is 1200").text


def test_an_optional_field_can_give_its_column_back(answered):
    assert answered.text.count("None: leave it empty") == 1
    answered.press("Preview again", **{":column:paid_on": ""}).confirm()
    assert list(payments("paid_on")) == [None, None]


def test_the_answers_add_up_and_are_what_is_stored(answered):
    answered.confirm()
    assert [tuple(map(str, row)) for row in payments("supplier", "amount", "paid_on")] == [
        ("Ash", "100.00", "2026-02-01"),
        ("Beech", "75.50", "2026-02-03"),
    ]


def test_a_column_can_be_changed_or_taken_away_and_given_back(answered):
    without = answered.press("Preview with these columns", **{":column:paid_on": ""})
    assert "100.00 2026-02-01" not in without.text and "Unused columns Ref, When" in without.text
    assert without.value_of(":column:paid_on") == "" and "Suggested" not in without.text
    assert "100.00 2026-02-01" in without.press("Preview with these columns", **{":column:paid_on": "When"}).text


def test_a_workbook_s_sheet_and_columns_and_another_encoding_are_asked_about(open_page):
    book = workbook_of([["Who", "Amount", "Amount"], ["Ash", 1.5, 2.5]])
    asked = open_page(PAYMENTS).press("Preview", manifest_id="X", **upload(book, "feb.xlsx"))
    assert "Amount (column 3): 2.5" in asked.text
    preview = asked.press("Preview with these columns", **{":column:supplier": "Who", ":column:amount": "#3"})
    assert "Total amount 2.50" in preview.text

    asked = open_page(PAYMENTS).press(
        "Preview", manifest_id="Y", **upload("Supplier,Amount\nMüller,1".encode("cp1252"))
    )
    assert "Müller" in asked.press("It is Western European text from Windows").text


def test_bad_records_are_grouped_by_cause_and_can_be_downloaded_or_allowed(open_page):
    launch_page = open_page(RECEIPTS)
    launch_page.press("Launch without a preview", manifest_id="OLD", **receipts_file(receipt(1), receipt(2)))
    lines = [receipt(1), receipt(2, "9.00"), receipt(3, "x"), receipt(4, "y"), receipt(5, "5.00"), receipt(5, "6.00")]
    preview = launch_page.press("Preview", manifest_id="M", **receipts_file(*lines))
    assert "1 new 1 already present 0 changed 4 bad" in preview.text and "Total amount 6.50" in preview.text
    assert "2 column amount: 'x'" in preview.text and "the first is record 3 (line 4)" in preview.text
    listed = Spreadsheet(b"".join(preview.send("Download the bad records").streaming_content))
    assert [",".join(row[2:]) for row in listed.rows[1:]] == [lines[at] for at in (1, 2, 3, 5)]

    assert "the run would fail" in preview.text and preview.confirm_label == "Launch anyway"
    assert "Has rejects" in preview.press("Set them aside").confirm().text
    assert amounts() == {"R1": "1.50", "R2": "2.50", "R5": "5.00"}


@pytest.mark.parametrize(("target", "warning"), [("taken.csv", "exists already"), ("no/out.csv", "There is no folder")])
def test_a_target_that_is_taken_or_missing_is_foreseen(open_page, tmp_path, target, warning):
    (tmp_path / "taken.csv").write_text("x")
    page = open_page("/jobs/close_day/launch/")
    preview = page.press("Preview", manifest_id="M", target=target, **receipts_file(receipt(1)))
    assert preview.text.count(warning) == 1 and "1 new" in preview.text
    assert "would fail" not in preview.press("Preview again", target="out.csv").text


@pytest.mark.parametrize("change", [{"manifest_id": "N"}, receipts_file(receipt(2)), {":column:note": "store"}])
def test_nothing_is_launched_if_the_form_was_changed_after_its_preview(open_page, change):
    preview = open_page(RECEIPTS).press("Preview", manifest_id="M", **receipts_file(receipt(1)))
    assert "you changed the form" in preview.confirm(**change).text and not JobInstance.objects.exists()


def test_a_correction_does_not_take_over_the_old_encoding(open_page, tmp_path):
    (source := tmp_path / "old.csv").write_bytes("Supplier,Amount\nMüller,1".encode("cp1252"))
    first = launch("import_payments", manifest_id="M", source=source, encoding="cp1252").instance
    open_page(f"/instances/{first}/correct/").press("Preview", **upload("Supplier,Amount\nMüller,2")).confirm()
    assert payments("supplier") == ["Müller"]


def test_a_page_can_be_opened_again_but_only_by_its_own_user(open_page, console, answered, user_with, client):
    address = f"{PAYMENTS}?check={LaunchCheck.objects.latest('pk').pk}"
    assert open_page(address).confirm_label == "Launch"
    answered.confirm()
    assert "has been launched" in open_page(f"{PAYMENTS}?check={LaunchCheck.objects.latest('pk').pk}").text
    LaunchCheck.objects.update(actor="someone else")
    assert "Ash" not in open_page(address).text


def test_a_preview_and_its_lists_are_removed_after_a_day(open_page):
    preview = open_page(RECEIPTS).press("Preview", manifest_id="M", **receipts_file(receipt(1), receipt(2, "x")))
    (name,) = LaunchCheck.objects.get().result["downloads"].values()
    LaunchCheck.objects.update(created_at=timezone.now() - timedelta(hours=25))
    open_page(RECEIPTS).press("Preview")
    assert not conf.storage().exists(name) and LaunchCheck.objects.count() == 1
    assert "that preview had expired" in preview.confirm().text and not JobInstance.objects.exists()


class TestSavedLayouts:
    MARCH = SPENDING.replace("02/2026", "03/2026").replace("Ash", "Elm")

    @pytest.fixture(autouse=True)
    def saved(self, answered):
        assert "was saved" in answered.press("Save the layout", **{":layout-name": "Council"}).text

    def test_it_is_offered_only_for_the_same_headings(self, open_page):
        asked = open_page(PAYMENTS).press("Preview", manifest_id="MAR", **upload(self.MARCH))
        assert "Elm 100.00 2026-03-01" in asked.press("Use the layout Council").text
        other = open_page(PAYMENTS).press("Preview", manifest_id="MAR", **upload(self.MARCH.replace("Ref", "Id")))
        assert "Use the layout Council" not in other.labels

    def test_it_is_offered_for_a_file_without_headings_only_if_that_is_as_wide(self, open_page):
        by_number = {"header_line": "0", "columns": "supplier=#1;amount=#2"}
        preview = open_page(PAYMENTS).press("Preview", manifest_id="A", **by_number, **upload("Ash,1.00\nElm,2.00"))
        preview.press("Save the layout", **{":layout-name": "Bare"})
        for content, is_offered in [("Oak,5.00", True), ("Oak,7001,5.00", False)]:
            asked = open_page(PAYMENTS).press("Preview", manifest_id="B", **upload(content))
            assert ("Use the layout Bare" in asked.labels) == is_offered

    def test_it_keeps_no_answer_that_could_silently_misread_the_next_file(self, open_page):
        given = {"encoding": "cp1252", "footer_lines": "1", "totals_rows": "none", "date_order": "dmy"}
        preview = open_page(PAYMENTS).press("Preview", manifest_id="A", **given, **upload("Supplier,Amount\nA,1\nEnd"))
        preview.press("Save the layout", **{":layout-name": "Win"})
        assert SavedLayout.objects.get(name="Win").options == {"date_order": "dmy"}

    def test_it_comes_before_a_suggestion_and_is_not_launched_once_it_has_been_replaced(self, open_page):
        SavedLayout.objects.update(
            options={"columns": "supplier=Beneficiary;amount=Ref;paid_on=When", "date_order": "dmy"}
        )
        asked = open_page(PAYMENTS).press("Preview", manifest_id="MAR", **upload(self.MARCH))
        preview = asked.press("Use the layout Council")
        assert "Total amount 143" in preview.text
        SavedLayout.objects.update(options={"columns": "supplier=Beneficiary;amount=Net Amount", "date_order": "dmy"})
        assert "Nothing was done" in preview.confirm().text and not JobInstance.objects.exists()

    def test_a_launch_can_name_it_and_pins_its_options(self, tmp_path, manage):
        (source := tmp_path / "march.csv").write_text(self.MARCH + "73,Fir,x,04/03/2026\n")
        assert launch("import_payments", manifest_id="MAR", source=source, layout="council").status == "FAILED"
        assert Manifest.objects.get().file_options["date_order"] == "dmy"
        with pytest.raises(InvalidJobParameters, match="did not begin with the layout 'other'"):
            launch("import_payments", manifest_id="MAR", layout="other")

        assert manage("batch", "layouts", "import_payments", "--json")[1]["layouts"][0]["name"] == "Council"
        manage("batch", "layouts", "import_payments", "--delete", "Council")
        assert launch("import_payments", manifest_id="MAR", layout="Council", max_rejects=1).status == "COMPLETED"
        assert Action.objects.filter(name="layout").count() == 2
        with pytest.raises(InvalidJobParameters, match="no saved layout 'Council'; it has none"):
            launch("import_payments", manifest_id="APR", source=source, layout="Council")

    def test_what_the_launch_gives_comes_before_it(self, tmp_path):
        (source := tmp_path / "march.csv").write_text(self.MARCH)
        launch("import_payments", manifest_id="M", source=source, layout="Council", columns="supplier=Ref")
        assert payments("supplier") == ["71", "72"]

    @pytest.mark.parametrize("columns", ["supplier=#2;paid_on=When", "supplier=Beneficiary;paid_on="])
    def test_columns_by_number_or_left_out_need_the_same_headings(self, tmp_path, columns):
        SavedLayout.objects.update(options={"columns": f"{columns};amount=Net Amount", "date_order": "dmy"})
        (source := tmp_path / "march.csv").write_text(self.MARCH.replace("Ref,Beneficiary", "Beneficiary,Ref"))
        with pytest.raises(UnreadableInput, match="other headings"):
            launch("import_payments", manifest_id="M", source=source, layout="Council")


class TestCheckThatTakesLong:
    @pytest.fixture
    def started(self, monkeypatch):
        """Stands in for the other process, which a test then runs itself."""
        monkeypatch.setattr(background, "SECONDS_IN_A_REQUEST", -1)
        calls = []
        monkeypatch.setattr(background, "start_detached", lambda *arguments, **options: calls.append(options))
        return calls

    def test_the_page_waits_and_then_leads_to_the_preview_and_to_the_instance(self, open_page, console, started):
        def wait(page):
            assert "Checking the input" in page.text
            check = LaunchCheck.objects.latest("pk").pk
            assert "HX-Redirect" not in console.get(RECEIPTS, {"check": check}, headers=HTMX)
            waiting_view.carry_out(check)
            waiting_view.carry_out(check)  # a second process finds nothing to do
            return Page.at(console, console.get(RECEIPTS, {"check": check}, headers=HTMX)["HX-Redirect"])

        preview = wait(open_page(RECEIPTS).press("Preview", manifest_id="M", **receipts_file(receipt(1))))
        waiting = preview.confirm()
        assert not JobInstance.objects.exists()
        assert "Attempt 1 completed" in wait(waiting).text and len(started) == 2

    def test_a_process_that_fails_or_goes_silent_is_reported(self, open_page, started):
        waiting = open_page(RECEIPTS).press("Preview", manifest_id="M", **receipts_file(receipt(1)))
        LaunchCheck.objects.update(heard_at=timezone.now() - timedelta(minutes=2))
        assert "Start again" in waiting.press("Look again").labels
        started[0]["on_failure"]("It ended with code 9.")
        failed = waiting.press("Look again")
        assert "It ended with code 9." in failed.text and failed.value_of("manifest_id") == "M"
