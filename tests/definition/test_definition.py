import pytest
from django import forms
from django.core.checks import run_checks
from django.db import connection

from batchadmin import (
    ChunkStep,
    CsvReader,
    Decision,
    End,
    FileManifest,
    FlowStep,
    GiveUp,
    InvalidJobDefinition,
    Job,
    JobStep,
    ModelWriter,
    Split,
    Stop,
    TaskStep,
    forward,
    launch,
    register,
)
from batchadmin.definition.registry import all_jobs
from jobs.batch import import_receipts
from jobs.models import Receipt
from tests.sandbox.models import Ledger, Sale
from tests.support import file_job, load_step, make_job

TASK = TaskStep("work", print)


def on(transitions):
    return TaskStep("first", print, on=transitions)


def generator_task(run):
    yield


async def async_task(run):
    pass


def test_jobs_are_discovered_in_each_apps_batch_module():
    assert {"count", "import_payments", "import_receipts"} <= {job.name for job in all_jobs()}


@pytest.mark.parametrize(
    ("define", "advice"),
    [
        (lambda: make_job(TASK, TASK), "rename one"),
        (make_job, "one or more steps"),
        (lambda: Job("x" * 101, steps=[TASK]), "up to 100"),
        (lambda: TaskStep("two words", print), "cannot name a step"),
        (lambda: TaskStep("work", print, start_limit=0), "start_limit"),
        (lambda: TaskStep("work", generator_task), "without yield"),
        (lambda: TaskStep("work", async_task), "or async"),
        (lambda: ChunkStep("load", reader=[1], writer=print), "generator function"),
        (lambda: make_job(TASK, identity={"a": forms.CharField()}, options={"a": forms.CharField()}), "identifies"),
        (lambda: make_job(TASK, identity={"a": str}), "form field"),
        (lambda: make_job(TASK, identity={"a": forms.JSONField()}), "form field"),
        (lambda: make_job(load_step(Receipt)), "add manifest="),
        (lambda: make_job(TASK, manifest=FileManifest("a", "b")), "required field of identity"),
        (lambda: ModelWriter(Receipt, key="store"), "unique=True"),
        (lambda: CsvReader(Receipt, fields=["total"]), "its fields are receipt_id"),
        (lambda: make_job(TASK, FlowStep("inner", [TASK])), "rename one"),
        (lambda: make_job(on({"A": "nowhere"}), TASK), "no later step named 'nowhere' here; choose from work"),
        (lambda: make_job(TASK, on({"A": "work"})), "no later step named 'work'"),
        (lambda: make_job(FlowStep("inner", [on({"A": "work"})]), TASK), "no later step"),
        (lambda: make_job(on({"A": Stop(resume_at="nowhere")})), "no later step"),
        (lambda: make_job(on({"*": End()}), TASK), "Nothing leads to step work"),
        (lambda: make_job(on({"FAILED": "work"}), TASK), "use GiveUp"),
        (lambda: make_job(on({"FAILED": [TASK, End()]})), "use GiveUp"),
        (lambda: make_job(on({"*": GiveUp()})), "to use GiveUp, write 'FAILED'"),
        (lambda: make_job(on({"FAILURE": TASK})), "to use GiveUp, write 'FAILED'"),
        (lambda: make_job(on({"A": [End(), TASK]})), "at most one"),
        (lambda: make_job(on({"A": End})), "at most one"),
        (lambda: make_job(on({"*FAILED*": TASK})), "cannot match a failure or a stop"),
        (lambda: make_job(on({"STOPPED": TASK})), "cannot match a failure or a stop"),
        (lambda: Split("both", [TASK], on={"*REJECTS": End()}), "ends COMPLETED or FAILED"),
        (lambda: End("FAILED"), "cannot be an exit code"),
        (lambda: Decision("choose", print), "where each answer leads"),
        (lambda: Split("none", []), "list of branches"),
        (lambda: JobStep("child", "import_receipts"), "import the child Job"),
        (lambda: JobStep("child", import_receipts, parameters=forward("manifest_id")), "needs source"),
        (lambda: JobStep("child", import_receipts, parameters=forward("colour")), "takes no colour"),
        (lambda: register(Job("count", steps=[TASK])), "Two jobs"),
    ],
)
def test_a_mistake_fails_at_definition_and_names_the_fix(define, advice):
    with pytest.raises(InvalidJobDefinition, match=advice):
        define()


@pytest.mark.django_db(transaction=True)
def test_system_checks_warn_of_a_bypassed_save_and_refuse_rounding(csv_file):
    assert run_checks(tags=["batchadmin"]) == []
    undecided = file_job(load_step(Ledger))
    assert "batchadmin.W002" in {message.id for message in undecided.check()}
    job = register(file_job(ChunkStep("load", reader=CsvReader(Ledger), writer=ModelWriter(Ledger, save=False))))
    found = {message.id for message in run_checks(tags=["batchadmin"])}
    source = csv_file("123456789012345678.91", header="balance")

    if connection.vendor == "sqlite":
        assert found == {"batchadmin.E003"}
        with pytest.raises(InvalidJobDefinition, match="would round"):
            launch(job, source=source)
    else:
        assert found == set()
        launch(job, source=source)
        assert str(Ledger.objects.get().balance) == "123456789012345678.91"


class SalesElsewhere:
    def db_for_write(self, model, **hints):
        return "other" if model is Sale else None


def test_a_model_on_another_database_is_refused(settings):
    settings.DATABASE_ROUTERS = [SalesElsewhere()]
    assert [message.id for message in file_job(load_step(Sale)).check()] == ["batchadmin.E002"]


@pytest.mark.sqlite_only
def test_unsafe_sqlite_settings_get_a_warning(monkeypatch):
    assert run_checks(tags=["batchadmin"]) == []
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {})
    assert [message.id for message in run_checks(tags=["batchadmin"])] == ["batchadmin.W001"]
