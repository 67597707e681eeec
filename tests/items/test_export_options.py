"""Headings, the target's name, the formula escape, and the record of each file that is written."""

import hashlib
from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from batchadmin import (
    ChunkStep,
    CsvWriter,
    Decision,
    InvalidJobDefinition,
    InvalidJobParameters,
    JobNotRestartable,
    JsonLinesWriter,
    TargetField,
    XlsxWriter,
    launch,
)
from batchadmin.models import Checkpoint, Export, InstanceSummary, JobInstance
from batchadmin.repository import exports
from batchadmin.storages.writing.local import LocalDestination
from batchadmin.text import from_spreadsheet_text, spreadsheet_text
from tests.items.test_exports import as_the_first_release_left_it, export
from tests.support import Faulty, deployed, make_job, reader_of, receipt

pytestmark = pytest.mark.django_db(transaction=True)

ITEMS = [{"text": "=1"}, {"text": "'=2"}, {"text": "'=3"}]


def found(path):
    return exports.find(hashlib.sha256(path.read_bytes()).hexdigest())


def step_with(writer, processor=None):
    return ChunkStep("write", reader=reader_of(ITEMS), processor=processor, writer=writer, chunk_size=1)


def half_done(writer, target):
    fail_once = Faulty(lambda item, run: item, lambda item, run: item == ITEMS[1])
    job = make_job(step_with(writer, fail_once), options={"target": TargetField()})
    assert launch(job, target=target).status == "FAILED"
    return job


class TestHeadings:
    def test_they_rename_columns_and_keys(self, tmp_path):
        items = [{"a": 1, "b": 2}]
        export(items, CsvWriter(["a", "b"], headings={"b": "+/-, net"}), tmp_path / "out.csv")
        export(items, JsonLinesWriter(["a", "b"], headings={"a": "b", "b": "Née"}), tmp_path / "out.jsonl")
        assert (tmp_path / "out.csv").read_text() == 'a,"\'+/-, net"\n1,2\n'
        assert (tmp_path / "out.jsonl").read_text() == '{"b":1,"Née":2}\n'

    @pytest.mark.parametrize(
        ("headings", "cause"),
        [({"c": "C"}, "does not write"), ({"a": "b"}, "two columns"), ({"a": " "}, "some text"), (["A"], "as a dict")],
    )
    def test_mistakes_are_refused(self, headings, cause):
        with pytest.raises(InvalidJobDefinition, match=cause):
            JsonLinesWriter(["a", "b"], headings=headings)

    @pytest.mark.parametrize(("before", "after"), [(None, {"text": "A"}), ({"text": "A"}, {"text": "B"})])
    def test_they_cannot_change_under_a_half_done_file(self, tmp_path, before, after):
        job = half_done(JsonLinesWriter(["text"], headings=before), tmp_path / "out")
        as_the_first_release_left_it(tmp_path)
        with pytest.raises(JobNotRestartable, match="partway through"):
            launch(deployed(job, steps=[step_with(JsonLinesWriter(["text"], headings=after))]))
        assert launch(deployed(job)).status == "COMPLETED"


class TestTheTargetsName:
    @pytest.mark.parametrize(
        ("writer", "name", "advice"),
        [
            (CsvWriter, "x.xlsx", ".csv"),
            (CsvWriter, "x.XLS", ".csv"),
            (CsvWriter, "x.csv.gz", ".csv"),
            (CsvWriter, "x.json", ".csv"),
            (JsonLinesWriter, "x.csv", ".jsonl"),
            (XlsxWriter, "x.csv", ".xlsx"),
        ],
    )
    def test_one_of_another_kind_is_refused_at_launch(self, tmp_path, writer, name, advice):
        with pytest.raises(InvalidJobParameters, match=f"{name} promises another .* ends in {advice}"):
            export(ITEMS, writer(["text"]), tmp_path / name)
        assert not JobInstance.objects.exists() and not list(tmp_path.iterdir())

    def test_a_childs_is_refused_before_its_parent_imports_anything(self, csv_file, tmp_path):
        with pytest.raises(InvalidJobParameters, match="CsvWriter writes CSV"):
            launch("close_day", manifest_id="M", source=csv_file(receipt(1)), target=tmp_path / "x.xlsx")
        assert not JobInstance.objects.exists()

    def test_one_from_a_function_fails_its_step(self, tmp_path):
        writer = CsvWriter(["text"], target=lambda run: tmp_path / "x.xlsx")
        assert "promises another kind" in launch(make_job(step_with(writer))).error.message
        assert not list(tmp_path.iterdir())

    def test_a_flow_may_choose_its_writer_by_the_name(self, tmp_path):
        branches = {
            suffix: ChunkStep(suffix, reader=reader_of(ITEMS), writer=writer(["text"]))
            for suffix, writer in {"csv": CsvWriter, "jsonl": JsonLinesWriter}.items()
        }
        choose = Decision("choose", lambda run: str(run.params["target"]).rpartition(".")[2], on=branches)
        assert launch(make_job(choose, options={"target": TargetField()}), target=tmp_path / "x.jsonl").error is None

    def test_a_restart_is_held_to_it_unless_the_first_release_began_the_file(self, tmp_path):
        job = half_done(CsvWriter(["text"]), tmp_path / "x.dat")
        with pytest.raises(InvalidJobParameters, match="promises another kind"):
            launch(job, target=tmp_path / "x.xlsx")
        as_the_first_release_left_it(tmp_path)
        assert launch(job, target=tmp_path / "x.xlsx").status == "COMPLETED"


@given(st.text("'=+-@\t\r 5a", max_size=5))
def test_the_escape_is_safe_and_can_be_reversed(text):
    escaped = spreadsheet_text(text)
    assert from_spreadsheet_text(escaped) == text
    assert not escaped.startswith(tuple("=+-@\t\r")) or escaped[1:].isdigit()


class TestTheRecordOfAFile:
    def test_it_says_whether_the_file_has_the_escape(self, tmp_path):
        writers = [CsvWriter(["text"]), CsvWriter(["text"], escape_formulas=False), JsonLinesWriter(["text"])]
        for number, writer in enumerate(writers):
            export(ITEMS, writer, tmp_path / str(number))
        assert (tmp_path / "0").read_text().split() == ["text", "'=1", "''=2", "''=3"]
        assert [found(tmp_path / name).escapes_formulas for name in "012"] == [True, False, False]
        assert exports.find("0" * 64) is None

    def test_the_latest_export_of_the_same_bytes_counts(self, tmp_path):
        export([{"text": "=1"}], CsvWriter(["text"]), tmp_path / "out")
        export([{"text": "'=1"}], CsvWriter(["text"], escape_formulas=False), tmp_path / "out")
        assert (Export.objects.count(), found(tmp_path / "out").escapes_formulas) == (2, False)

    def test_it_exists_as_soon_as_the_file_does(self, tmp_path, monkeypatch):
        fail_after = Faulty(LocalDestination.publish)
        monkeypatch.setattr(LocalDestination, "publish", lambda *arguments: fail_after(*arguments))
        assert launch("export", target=tmp_path / "out").status == "FAILED"
        assert found(tmp_path / "out").escapes_formulas
        assert (launch("export").status, Export.objects.count()) == ("COMPLETED", 1)

    def test_a_purge_keeps_it(self, tmp_path, manage):
        launch("export", target=tmp_path / "out")
        InstanceSummary.objects.update(updated_at=timezone.now() - timedelta(days=99))
        assert manage("batch", "purge", "--older-than", "9d", "--delete")[0] == 0
        assert not Checkpoint.objects.exists() and found(tmp_path / "out").escapes_formulas

    def test_an_export_of_the_first_release_keeps_its_escape_through_every_restart(self, tmp_path):
        job = half_done(CsvWriter(["text"]), tmp_path / "out")
        as_the_first_release_left_it(tmp_path)
        fail_once = Faulty(lambda item, run: item, lambda item, run: item == ITEMS[2])
        job = deployed(job, steps=[step_with(CsvWriter(["text"]), fail_once)])
        assert [launch(job).status for _ in range(2)] == ["FAILED", "COMPLETED"]
        assert (tmp_path / "out").read_text().split() == ["text", "'=1", "'=2", "'=3"]
        assert not found(tmp_path / "out").escapes_formulas
