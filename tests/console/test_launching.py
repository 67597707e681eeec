"""Launching from the console, the paths that it may name, and the drawing of a flow."""

from datetime import date
from itertools import combinations
from uuid import uuid4

import pytest
from django import forms
from django.core.files.uploadedfile import SimpleUploadedFile

from batchadmin import InvalidJobDefinition, JobStep, TaskStep, forward, launch, operations, register
from batchadmin.console.flow_graph import draw
from batchadmin.models import Action, InstanceSummary, JobInstance, Manifest
from batchadmin.repository import parameters
from jobs.batch import import_receipts
from tests.console.page import Page
from tests.console.support import send_launch
from tests.docs.test_examples import blocks
from tests.support import HEADER, Faulty, make_job, receipt, task

pytestmark = pytest.mark.django_db(transaction=True)

LAUNCH = "/jobs/import_receipts/launch/"


@pytest.fixture(autouse=True)
def no_worker(monkeypatch):
    monkeypatch.setattr(operations.launching, "start_worker", lambda execution: None)


@pytest.fixture
def folders(settings, tmp_path):
    for name in ("in", "in-other", "out"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "day.csv").write_text(f"{HEADER}\n{receipt(1)}")
    (tmp_path / "in" / "link.csv").symlink_to(tmp_path / "out" / "day.csv")
    settings.BATCHADMIN_READ_FOLDERS, settings.BATCHADMIN_WRITE_FOLDERS = [tmp_path / "in"], [tmp_path / "out"]
    return tmp_path


def launched():
    return parameters.load_all(InstanceSummary.objects.get().last_execution_id)


def upload(*lines):
    return {"source:upload": SimpleUploadedFile("day.csv", "\n".join([HEADER, *lines]).encode())}


def test_the_form_is_made_from_the_parameters_and_parses_as_the_command_line_does(console):
    options = {
        "day": forms.DateField(),
        "dry": forms.BooleanField(initial=True),
        "by": forms.ChoiceField(choices=[("a", "A")]),
    }
    address = f"/jobs/{register(make_job(task('work'), options=options)).name}/launch/"
    shown = console.get(address).text
    assert 'type="date"' in shown and "Yes (default)" in shown and 'name="run_id" value="1"' in shown

    errors = send_launch(console, address, {"day": "01/02/2026", "dry": "perhaps"}).context["form"].errors
    assert set(errors) == {"day", "dry", "by"} and not JobInstance.objects.exists()
    answers = [
        send_launch(console, address, {"run_id": 1, "day": "2026-02-01", "dry": "no", "by": "a"}) for _ in range(2)
    ]
    assert ("was launched" in answers[0].text, launched()) == (
        True,
        {"run_id": 1, "day": date(2026, 2, 1), "dry": False, "by": "a"},
    )
    assert "already running" in answers[1].text


def test_a_second_click_does_not_restart_what_the_first_began(console, folders):
    send_launch(console, LAUNCH, {"manifest_id": "M", "source": "day.csv"})
    InstanceSummary.objects.update(status="FAILED")
    assert "exists already" in send_launch(console, LAUNCH, {"manifest_id": "M", "source": "day.csv"}).text
    assert InstanceSummary.objects.get().attempts == 1


@pytest.mark.parametrize(
    "source", ["../out/day.csv", "link.csv", "{}/in-other/day.csv", "{}/in", "{}/absent", "kept:/../../y"]
)
def test_only_files_in_the_folders_can_be_read(console, folders, source):
    for button in (":launch", ":preview"):
        assert (
            "may not read"
            in send_launch(console, LAUNCH, {"manifest_id": "M", "source": source.format(folders)}, button).text
        )
    assert not JobInstance.objects.exists() and Action.objects.filter(refused=True).count() == 2


def test_only_files_in_the_folders_can_be_written(console, folders):
    def close_day(target):
        return send_launch(
            console, "/jobs/close_day/launch/", {"manifest_id": "M", "source": "day.csv", "target": target}
        )

    for target in (folders / "in" / "x.csv", ".", "kept:" + "0" * 64 + "/../../x", ".batchadmin-1.1.partial"):
        assert "may not write" in close_day(target).text
    close_day("x.csv")
    assert (launched()["source"], launched()["target"]) == (f"{folders}/in/day.csv", f"{folders}/out/x.csv")


def test_a_path_cannot_slip_through_as_plain_text():
    step = JobStep("import", import_receipts, parameters=forward("manifest_id", source="path"))
    with pytest.raises(InvalidJobDefinition, match="declare it as a SourceField"):
        make_job(step, identity={"manifest_id": forms.CharField()}, options={"path": forms.CharField()})


def test_an_upload_is_kept_even_across_a_mistake_and_a_large_one_is_refused(console, settings):
    refused = send_launch(console, LAUNCH, {"manifest_id": "M", **upload("R1,York,01/02/2026,1.00,GBP,")})
    source = refused.context["form"]["source"].value()
    assert "01/02/2026 is 1 February 2026" in refused.text and source.endswith("/day.csv")
    send_launch(console, LAUNCH, {"manifest_id": "M", "source": source, "date_order": "dmy"})
    assert f"{Manifest.objects.get().kept}/day.csv" == source

    settings.BATCHADMIN_MAX_UPLOAD_MB = 0.001
    assert send_launch(console, LAUNCH, {"manifest_id": "N", **upload(*map(receipt, range(99)))}).status_code == 413


def test_a_callable_default_is_fixed_by_the_form_and_untouched_options_survive_a_restart(console):
    options = {"attempt": forms.CharField(strip=False)}
    job = register(
        make_job(TaskStep("work", Faulty()), identity={"token": forms.UUIDField(initial=uuid4)}, options=options)
    )
    token = console.get(f"/jobs/{job.name}/launch/").context["form"]["token"].value()
    instance = launch(job, token=token, attempt=" a\nb ").instance
    console.post(f"/instances/{instance}/restart/", {"attempt": " ab ", ":attempt": 1})
    assert (InstanceSummary.objects.get().attempts, launched()["attempt"]) == (2, " a\nb ")


def test_a_correction_s_form_leaves_the_reject_limit_and_a_finished_target_blank(console, bad_third, tmp_path):
    parent = launch(
        "close_day", manifest_id="M", source=bad_third, target=tmp_path / "out", max_rejects=1, chunk_size=2
    )
    suggested = console.get(f"/instances/{parent.instance}/correct/").context["form"].initial
    assert suggested == {"manifest_id": "M-r2", "source": str(bad_third), "chunk_size": "2"}


def test_what_is_launched_is_what_was_previewed(console, folders):
    preview = Page.at(console, LAUNCH).press("Preview", manifest_id="M", source="day.csv")
    (folders / "in" / "day.csv").write_text(f"{HEADER}\n{receipt(2)}")
    assert "was expected" in preview.confirm().text and not JobInstance.objects.exists()


def test_a_branching_flow_is_drawn_with_every_step_and_nothing_overlapping():
    names = {}
    exec(blocks("docs/flows.md", "python")[0].partition("assert")[0], names)
    drawing = draw(names["settle"].flow, {"rates": "FAILED"})
    shapes = [shape for shape in drawing.shapes if shape.text and shape.kind != "group"]
    assert {shape.text for shape in drawing.shapes} >= {*names["settle"].step_names, "Stop", "LARGE", "Fail"}
    assert [shape.text for shape in shapes if shape.state] == ["rates"]
    for a, b in combinations(shapes, 2):
        assert a.x + a.width <= b.x or b.x + b.width <= a.x or a.y + a.height <= b.y or b.y + b.height <= a.y
    assert all(
        0 <= x <= drawing.width and 0 <= y <= drawing.height for arrow in drawing.arrows for x, y in arrow.points
    )


def test_another_file_is_not_taken_for_a_second_click(console):
    def send(number):
        return send_launch(console, LAUNCH, {"manifest_id": "M", **upload(receipt(number))}).text

    send(1)
    assert "already running" in send(1)
    assert "was not launched with that file" in send(2)
