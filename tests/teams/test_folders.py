"""A team's folders and kept inputs, and the checks of its settings."""

import pytest
from django.core.checks import run_checks
from django.core.files.uploadedfile import SimpleUploadedFile

from batchadmin import SourceField, TargetField, conf, launch
from batchadmin.console.paths import confined, keep_upload
from batchadmin.definition.registry import get_job
from batchadmin.errors import PathNotAllowed
from batchadmin.models import Manifest
from tests.console.page import Page
from tests.support import deployed, receipt
from tests.teams.support import importer


@pytest.fixture(autouse=True)
def jobs():
    importer("pay", team="payroll"), importer("sell", team="sales")


def teams_that_reach(field, text):
    found = []
    for team in ("", "payroll", "sales"):
        try:
            confined(field, str(text), team)
        except PathNotAllowed:
            continue
        found.append(team)
    return found


def test_migrate_makes_each_team_an_inbox_and_an_outbox(migrate):
    migrate()
    for field, name in ((SourceField(), "inbox"), (TargetField(), "outbox")):
        folder = conf.home() / "teams" / "payroll" / name
        assert folder.is_dir() and confined(field, "a.csv", "payroll") == str(folder / "a.csv")
        assert teams_that_reach(field, folder / "a.csv") == ["payroll"]
    assert teams_that_reach(SourceField(), conf.read_folders()[0] / "a.csv") == [""]


def test_folders_that_nest_or_link_to_each_other_stay_apart(settings, tmp_path):
    everyone = tmp_path / "files"
    sales = everyone / "sales"
    payroll = sales / "payroll"
    payroll.mkdir(parents=True)
    (sales / "link").symlink_to(payroll)
    settings.BATCHADMIN_READ_FOLDERS = settings.BATCHADMIN_WRITE_FOLDERS = [everyone]
    settings.BATCHADMIN_TEAMS = {"sales": {"READ_FOLDERS": [sales]}, "payroll": {"WRITE_FOLDERS": [payroll]}}
    assert teams_that_reach(SourceField(), everyone / "a.csv") == [""]
    assert teams_that_reach(SourceField(), sales / "a.csv") == ["sales"]
    assert teams_that_reach(TargetField(), sales / "a.csv") == teams_that_reach(TargetField(), sales) == []
    for path in (payroll / "a.csv", sales / "link" / "a.csv", sales / "x" / ".." / "payroll" / "a.csv"):
        assert teams_that_reach(SourceField(), path) == []
        assert teams_that_reach(TargetField(), path) == ["payroll"]


def test_a_kept_input_can_be_named_only_for_its_own_team(csv_file):
    source = csv_file(receipt(1))
    launch("pay", manifest_id="A", source=source, keep_source=True)
    assert teams_that_reach(SourceField(), Manifest.objects.get().kept) == ["payroll"]
    for team in ("", "sales"):  # the same bytes
        uploaded = keep_upload(SimpleUploadedFile("a.csv", source.read_bytes()), team)
        assert teams_that_reach(SourceField(), uploaded) == [team]


def test_the_name_of_an_upload_cannot_pass_it_off_as_another_teams():
    mark = keep_upload(SimpleUploadedFile("a.csv", b"a"), "sales").partition("/")[0][len("kept:") + 64 :]
    assert teams_that_reach(SourceField(), keep_upload(SimpleUploadedFile(mark, b"b"), "payroll")) == ["payroll"]


def test_an_upload_outlasts_a_preview_and_cannot_be_borrowed(member, open_page, csv_file):
    with csv_file(receipt(1)).open("rb") as file:
        form = Page.at(member("payroll Operator"), "/jobs/pay/launch/")
        preview = form.press("Preview", manifest_id="A", **{"source:upload": file})
    borrowed = Page.at(member("sales Operator"), "/jobs/sell/launch/").press(
        "Preview", manifest_id="B", source=preview.value_of("source")
    )
    assert "may not read" in borrowed.text and "Leeds" not in borrowed.text
    assert "Attempt 1 completed" in preview.confirm().text


def test_an_upload_goes_with_its_job_to_the_new_team(migrate, csv_file):
    content = csv_file(receipt(1)).read_bytes()
    uploaded = keep_upload(SimpleUploadedFile("a.csv", content), "sales")
    launch("sell", manifest_id="A", source=uploaded)
    assert teams_that_reach(SourceField(), uploaded) == ["sales"]
    deployed(get_job("sell"), team="payroll")
    assert teams_that_reach(SourceField(), uploaded) == ["payroll"]
    migrate()
    assert teams_that_reach(SourceField(), uploaded) == ["payroll"]
    uploaded_again = keep_upload(SimpleUploadedFile("a.csv", content), "sales")
    assert teams_that_reach(SourceField(), uploaded_again) == ["sales"]


def test_a_general_folder_inside_a_teams_is_reported(settings, tmp_path):
    settings.BATCHADMIN_TEAMS = {"payroll": {"READ_FOLDERS": [tmp_path / "in"]}}
    settings.BATCHADMIN_READ_FOLDERS = [tmp_path / "in" / "general"]
    [error] = run_checks(tags=["batchadmin"])
    assert error.id == "batchadmin.E025" and "only team payroll can use it" in error.msg


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"payroll": {"READ_FOLDERS": ["/srv/in"], "WRITE_FOLDERS": [], "ALERT_TO": [], "WEBHOOKS": []}}, []),
        (["payroll"], ["E016"]),
        ({"payroll": []}, ["E024"]),
        ({"Pay roll": {}}, ["E024"]),
        ({"": {}}, ["E024"]),
        ({"payroll": {"read_folders": []}}, ["E024"]),
        ({"payroll": {"READ_FOLDERS": "/srv/in"}}, ["E024"]),
        ({"payroll": {"READ_FOLDERS": ["in"]}}, ["E024"]),
        ({"payroll": {"WRITE_FOLDERS": [None]}}, ["E024"]),
        ({"payroll": {"READ_FOLDERS": ["/srv/in"]}, "sales": {"WRITE_FOLDERS": ["/srv/in"]}}, ["E025"]),
        ({"payroll": {"READ_FOLDERS": ["/"]}}, ["E017", "E025", "E025"]),
        ({"payrol": {}}, ["W015"]),
    ],
)
def test_mistakes_in_the_setting_are_named(settings, value, expected):
    settings.BATCHADMIN_TEAMS = value
    assert sorted(each.id.removeprefix("batchadmin.") for each in run_checks(tags=["batchadmin"])) == expected


@pytest.mark.parametrize("given", [{"TEAM": "Pay roll"}, {"TEAM": None}, {"team": "payroll"}])
def test_so_are_those_in_the_team_of_an_attached_repository(settings, given):
    settings.BATCHADMIN_SPRING = {"billing": {"url": "", "time_zone": "UTC", **given}}
    assert [each.id for each in run_checks(tags=["batchadmin"])] == ["batchadmin.E022"]


def test_the_first_export_from_the_console_finds_its_default_folder(settings, tmp_path):
    settings.BATCHADMIN_HOME = tmp_path / "new"
    settings.BATCHADMIN_WRITE_FOLDERS = None  # as in a project of one's own
    assert confined(TargetField(), "out.csv", "") == str(tmp_path / "new/outbox/out.csv")
    assert (tmp_path / "new/outbox").is_dir()

    settings.BATCHADMIN_WRITE_FOLDERS = [tmp_path / "mount"]
    confined(TargetField(), "out.csv", "")
    assert not (tmp_path / "mount").exists()
