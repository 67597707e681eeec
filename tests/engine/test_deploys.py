"""A restart under other code than the last attempt's."""

from dataclasses import replace

import pytest
from django import forms
from django.db import connection, models
from playwright.sync_api import expect

from batchadmin import (
    ChunkStep,
    CsvReader,
    CsvWriter,
    ExternalStep,
    FlowStep,
    GiveUp,
    JobChanged,
    JobNotRestartable,
    JobStep,
    ModelWriter,
    QueryManifest,
    QuerySetReader,
    Split,
    TargetField,
    TaskStep,
    forward,
    launch,
    operations,
    register,
)
from batchadmin.engine.execution.worker import Worker
from batchadmin.engine.request import LaunchRequest
from batchadmin.models import Action, Checkpoint, ExecutionRelease, JobExecution
from batchadmin.testing import fail_at
from jobs.models import Receipt
from tests.browser import check_looks
from tests.sandbox.models import Entry, Numbered, Sale
from tests.support import (
    TESTER,
    Faulty,
    deployed,
    entries,
    fails_at,
    file_job,
    make_job,
    reader_of,
    receipt,
    task,
    write_entries,
)

pytestmark = pytest.mark.django_db(transaction=True)

SIX = [1, 2, 3, 4, 5, 6]


@pytest.fixture
def numbered():
    """The order of `number` is the reverse of that of `id`."""
    Numbered.objects.bulk_create(Numbered(id=each, number=7 - each) for each in SIX)


def write_ids(rows, run):
    write_entries([row.pk for row in rows], run)


def copy_step(reader, writer=write_ids, **arguments):
    return ChunkStep("copy", reader=reader, writer=writer, chunk_size=3, **arguments)


def left_half_done(job, step="copy", **parameters):
    with fail_at(step, chunk=2):
        result = launch(job, **parameters)
    assert result.status == "FAILED"
    return result.instance


def all_numbered(run):
    return Numbered.objects.all()


@pytest.mark.parametrize("queryset", [Numbered.objects.all(), all_numbered], ids=["queryset", "function"])
def test_another_key_is_refused_until_the_old_one_is_back(numbered, queryset):
    job = make_job(copy_step(QuerySetReader(queryset)))
    left_half_done(job)

    changed = deployed(job, steps=[copy_step(QuerySetReader(queryset, key="number"))])
    with pytest.raises(JobNotRestartable, match=r"reader's key has changed from id to number.*put the step back"):
        launch(changed, accept_changes=True)
    assert (entries(), JobExecution.objects.count()) == ([1, 2, 3], 1)

    assert launch(deployed(job)).status == "COMPLETED"
    assert entries() == SIX


def test_another_table_to_read_is_refused(numbered):
    job = make_job(copy_step(QuerySetReader(Numbered.objects.all())))
    left_half_done(job)
    with pytest.raises(JobNotRestartable, match="reader's table has changed from sandbox_numbered to sandbox_sale"):
        launch(deployed(job, steps=[copy_step(QuerySetReader(Sale.objects.all()))]))


def test_pinned_rows_under_a_key_of_another_type_are_refused_for_that_reason():
    Sale.objects.bulk_create(Sale(reference=f"S{each}", amount=1) for each in SIX)

    def defined(key):
        rows = QuerySetReader(Sale.objects.all(), key=key)
        return {"steps": [copy_step(rows)], "manifest": QueryManifest("id", rows, updates_rows=True)}

    job = make_job(*defined("reference")["steps"], identity={"id": forms.CharField(initial="M")})
    left_half_done(deployed(job, **defined("reference")))
    with pytest.raises(JobNotRestartable, match="key has changed from reference to id"):
        launch(deployed(job, **defined("id")))


def test_a_queryset_that_a_launch_cannot_make_is_compared_when_its_step_starts(numbered):
    ready = []

    def rows(run):
        assert ready, "an earlier step has to run first"
        return Numbered.objects.all()

    def steps(key):
        prepare = TaskStep("prepare", lambda run: ready.append(True), allow_start_if_complete=True)
        return [prepare, copy_step(QuerySetReader(rows, key=key), on={"FAILED": GiveUp()} if key else {})]

    job = make_job(*steps(None))
    left_half_done(job)
    ready.clear()
    result = launch(deployed(job, steps=steps("number")))
    assert (result.status, result.error.type, entries()) == ("FAILED", "JobNotRestartable", [1, 2, 3])

    assert launch(deployed(job)).status == "COMPLETED"
    assert entries() == SIX


@pytest.mark.parametrize("partitions", [2, ["all"]])
def test_partitions_keep_their_key(numbered, partitions, settings):
    settings.BATCHADMIN_PARTITION_PROCESSES = 1
    writer = Faulty(write_ids, lambda rows, run: rows[0].pk == 4)
    job = make_job(copy_step(QuerySetReader(all_numbered), writer, partitions=partitions))
    assert launch(job).status == "FAILED"
    changed = copy_step(QuerySetReader(all_numbered, key="number"), partitions=partitions)
    with pytest.raises(JobNotRestartable, match="key has changed"):
        launch(deployed(job, steps=[changed]))

    assert launch(deployed(job)).status == "COMPLETED"
    assert entries() == SIX


def test_a_step_that_has_committed_nothing_may_change_freely(numbered):
    job = make_job(copy_step(QuerySetReader(Numbered.objects.all()), Faulty(write_ids)))
    assert launch(job).status == "FAILED"
    left_half_done(deployed(job, steps=[copy_step(QuerySetReader(Numbered.objects.all(), key="number"))]))
    assert entries() == [4, 5, 6]
    with pytest.raises(JobNotRestartable, match="from number to id"):
        launch(deployed(job))


def load_into(writer, **arguments):
    return copy_step(reader_of([{"number": each} for each in SIX]), writer, **arguments)


def test_another_table_to_write_is_refused():
    job = make_job(load_into(ModelWriter(Entry)))
    left_half_done(job)
    with pytest.raises(JobNotRestartable, match="writer's table has changed from sandbox_entry to sandbox_numbered"):
        launch(deployed(job, steps=[load_into(ModelWriter(Numbered))]))
    assert not Numbered.objects.exists()


def test_provenance_cannot_be_dropped_halfway(csv_file):
    def steps(provenance):
        fields = ["receipt_id", "store", "issued_on", "amount", "currency"]
        return [copy_step(CsvReader(Receipt, fields=fields), ModelWriter(Receipt, provenance=provenance))]

    job, source = file_job(*steps("manifest_id")), csv_file(*map(receipt, SIX))
    left_half_done(job, source=source)
    with pytest.raises(JobNotRestartable, match="provenance has changed from manifest_id to none"):
        launch(deployed(job, steps=steps(None)), source=source)


def test_a_file_is_not_half_escaped(tmp_path):
    job = make_job(load_into(CsvWriter(["number"])), options={"target": TargetField()})
    left_half_done(job, target=tmp_path / "out.csv")
    with pytest.raises(JobNotRestartable, match="escape_formulas has changed from True to False"):
        launch(deployed(job, steps=[load_into(CsvWriter(["number"], escape_formulas=False))]))


@pytest.mark.parametrize(
    "step",
    [
        load_into(ModelWriter(Numbered), processor=lambda item, run: item),
        load_into(ModelWriter(Numbered, save=True)),
        load_into(ModelWriter(Numbered, save=False, key="number")),
        load_into(lambda items, run: Numbered.objects.bulk_create(Numbered(**item) for item in items)),
    ],
    ids=["processor", "save", "key", "function"],
)
def test_other_changes_to_a_step_need_nothing(step):
    job = make_job(load_into(ModelWriter(Numbered)))
    left_half_done(job)
    assert launch(deployed(job, steps=[step])).status == "COMPLETED"
    assert sorted(Numbered.objects.values_list("number", flat=True)) == SIX


def test_a_renamed_table_can_be_accepted(make_model):
    model = make_model(number=models.IntegerField())
    job = make_job(load_into(ModelWriter(model)))
    left_half_done(job)
    with connection.schema_editor() as editor:
        editor.alter_db_table(model, model._meta.db_table, "made_renamed")
    model._meta.db_table = "made_renamed"

    with pytest.raises(JobChanged, match="safe only if a migration has renamed it"):
        launch(job)
    assert launch(job, accept_changes=True).status == "COMPLETED"
    with connection.cursor() as cursor:
        cursor.execute("SELECT number FROM made_renamed ORDER BY number")
        assert [number for (number,) in cursor.fetchall()] == SIX


def test_a_checkpoint_without_a_definition_resumes_and_gains_one(numbered):
    job = make_job(copy_step(QuerySetReader(Numbered.objects.all())))
    left_half_done(job)
    Checkpoint.objects.update(definition=None)
    assert launch(job).status == "COMPLETED"
    assert entries() == SIX
    assert Checkpoint.objects.latest("pk").definition == {"reader_table": "sandbox_numbered", "reader_key": "id"}


def test_a_mended_header_is_not_ignored_without_a_word(csv_file):
    def steps(header):
        return [copy_step(CsvReader(Entry, headers={"number": header}), ModelWriter(Entry))]

    job, source = file_job(*steps("Gross")), csv_file(*(f"{each},0" for each in SIX), header="Gross,Net")
    left_half_done(job, source=source)
    changed = deployed(job, steps=steps("Net"))
    with pytest.raises(JobChanged, match="looks for number in other columns than manifest M pinned"):
        launch(changed, source=source)
    with fail_at("copy"):
        assert launch(changed, source=source, accept_changes=True).status == "FAILED"
    assert launch(changed, source=source).status == "COMPLETED"  # once is enough
    assert entries() == SIX


def test_a_call_that_has_begun_is_not_made_again_under_another_key():
    calls = []

    def step(key):
        items = reader_of([{"id": 1, "email": "a@example.com"}])
        record = Faulty() if key == "id" else None
        return ExternalStep(
            "call", reader=items, key=lambda item: item[key], call=lambda *sent: calls.append(sent[1]), record=record
        )

    job = make_job(step("id"))
    assert launch(job).status == "FAILED"
    result = launch(deployed(job, steps=[step("email")]))
    assert "under the key '1'" in result.error.message
    assert launch(deployed(job)).status == "COMPLETED"
    assert len(calls) == 1


CLEAR = TaskStep("clear", lambda run: Entry.objects.all().delete())


def load_step():
    return ChunkStep("load", reader=reader_of(SIX), writer=fails_at(4), chunk_size=3)


@pytest.fixture
def half_loaded():
    job = make_job(load_step())
    assert launch(job).status == "FAILED"
    return job


@pytest.mark.parametrize(
    "arranged",
    [
        lambda load: [CLEAR, load],
        lambda load: [FlowStep("first", [CLEAR]), load],
        lambda load: [FlowStep("all", [CLEAR, load])],
        lambda load: [CLEAR, Split("both", [load, task("other")])],
    ],
    ids=["ahead", "in a flow ahead", "in one flow", "ahead of a split"],
)
def test_a_new_step_ahead_of_committed_work_is_refused(half_loaded, arranged):
    changed = deployed(half_loaded, steps=arranged(half_loaded.steps[0]))
    with pytest.raises(JobChanged, match=r"Step clear of job_\d+ now comes before step load.*--accept-changes"):
        launch(changed)
    assert (entries(), JobExecution.objects.count()) == ([1, 2, 3], 1)


def test_so_is_a_step_that_has_been_moved_there():
    load = load_step()
    job = make_job(load, CLEAR)
    launch(job)
    with pytest.raises(JobChanged, match="Step clear"):
        launch(deployed(job, steps=[CLEAR, load]))


@pytest.mark.parametrize(
    "arranged",
    [
        lambda load: [load, task("later")],
        lambda load: [FlowStep("all", [load])],
        lambda load: [Split("both", [task("beside"), load])],
        lambda load: [replace(load, on={"FAILED": task("tell")})],
    ],
    ids=["after", "wrapped", "beside", "handler"],
)
def test_a_new_step_elsewhere_needs_nothing(half_loaded, arranged):
    assert launch(deployed(half_loaded, steps=arranged(half_loaded.steps[0]))).status == "COMPLETED"
    assert entries() == SIX


def test_a_new_step_ahead_of_one_that_committed_nothing_needs_nothing():
    load = ChunkStep("load", reader=reader_of(SIX), writer=fails_at(1))
    job = make_job(task("first"), load)
    launch(job)
    assert launch(deployed(job, steps=[task("first"), task("second"), load])).status == "COMPLETED"


def test_the_commands_plan_refuse_and_accept_a_change_and_the_log_keeps_it(half_loaded, manage):
    job = deployed(half_loaded, steps=[task("check"), *half_loaded.steps])
    code, plan = manage("runjob", job.name, "--plan", "--json")
    assert (code, len(plan["changes_to_accept"])) == (0, 1)
    assert "The restart needs --accept-changes." in manage("runjob", job.name, "--plan")[1]
    code, refusal = manage("runjob", job.name, "--json")
    assert (code, refusal["error"]["type"]) == (4, "JobChanged")

    assert manage("batch", "restart", refusal["instance"], "--accept-changes")[0] == 0
    assert entries() == SIX
    assert "were accepted: Step check of" in Action.objects.filter(refused=False).latest("pk").outcome


def test_a_parents_restart_answers_for_its_children():
    child = make_job(load_step())
    middle = make_job(JobStep("child", child, parameters=forward()))
    top = make_job(JobStep("middle", middle))
    assert launch(top).status == "FAILED"

    child = deployed(child, steps=[task("check"), *child.steps])
    middle = deployed(middle, steps=[JobStep("child", child)])
    top = deployed(top, steps=[JobStep("middle", middle)])
    with pytest.raises(JobChanged, match=f"Step check of {child.name}"):
        launch(top)
    assert launch(top, accept_changes=True).status == "COMPLETED"
    assert entries() == SIX


def test_a_deploy_between_the_launch_and_its_worker_is_noticed(half_loaded):
    execution = operations.admit_here(LaunchRequest.from_python(half_loaded), TESTER)
    changed = deployed(half_loaded, steps=[CLEAR, *half_loaded.steps])
    result = Worker(execution).run()
    assert (result.status, result.error.type, entries()) == ("FAILED", "JobChanged", [1, 2, 3])
    with pytest.raises(JobChanged):
        launch(changed)


def test_attempts_record_their_release_and_the_plan_says_when_it_differs(manage, console, settings):
    settings.BATCHADMIN_RELEASE = "v1"
    job = register(make_job(load_step()))
    instance = launch(job).instance
    assert "The code has changed" not in manage("runjob", job.name, "--plan")[1]

    settings.BATCHADMIN_RELEASE = "v2"
    warning = "the last attempt ran release v1, and this one would run v2"
    assert warning in manage("runjob", job.name, "--plan")[1]
    assert warning in console.get(f"/instances/{instance}/plan/").text
    assert launch(job).status == "COMPLETED"
    assert list(ExecutionRelease.objects.order_by("pk").values_list("name", flat=True)) == ["v1", "v2"]
    assert manage("batch", "show", instance, "--json")[1]["release"] == "v2"


def test_without_a_setting_the_release_follows_the_files_of_apps_with_jobs(tmp_path, settings, monkeypatch):
    from batchadmin import release

    (tmp_path / "feeds" / "parts").mkdir(parents=True)
    for name in ("__init__.py", "batch.py", "parts/__init__.py", "parts/rules.py"):
        (tmp_path / "feeds" / name).touch()
    monkeypatch.syspath_prepend(tmp_path)
    settings.INSTALLED_APPS = ["feeds"]
    digest = release._digest_of_apps_with_jobs.__wrapped__
    before = digest()
    (tmp_path / "feeds" / "notes.txt").write_text("not code")
    assert digest() == before
    (tmp_path / "feeds" / "parts" / "rules.py").write_text("RATE = 2")
    assert digest() != before


def test_the_console_restarts_only_with_the_changes_that_it_showed(half_loaded, page, monkeypatch):
    monkeypatch.setattr(
        operations.launching, "start_worker", lambda execution_id: None
    )  # a process would lack this job
    instance = JobExecution.objects.get().job_instance_id
    deployed(half_loaded, steps=[task("check"), *half_loaded.steps])
    page.goto(f"/instances/{instance}/plan/")
    check_looks(page, ("light", "dark"))
    page.get_by_label("Step check of").check()

    deployed(half_loaded, steps=[task("check"), CLEAR, *half_loaded.steps])
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("alert")).to_contain_text("Step clear of")
    assert JobExecution.objects.count() == 1

    page.goto(f"/instances/{instance}/plan/")
    for box in page.locator("#changes input").all():
        box.check()
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("was restarted")).to_be_visible()
    assert JobExecution.objects.count() == 2


def test_a_step_that_only_the_launch_had_is_still_new_to_the_next():
    load = load_step()
    job = register(make_job(CLEAR, load))
    execution = operations.admit_here(LaunchRequest.from_python(job), TESTER)
    deployed(job, steps=[load])  # the worker still has the release before
    assert Worker(execution).run().status == "FAILED"
    with pytest.raises(JobChanged, match="Step clear"):
        launch(deployed(job))


def test_a_completed_step_that_is_made_to_run_again_needs_acceptance():
    load = load_step()
    job = make_job(CLEAR, load)
    launch(job)
    with pytest.raises(JobChanged, match="now has allow_start_if_complete"):
        launch(deployed(job, steps=[replace(CLEAR, allow_start_if_complete=True), load]))
    assert entries() == [1, 2, 3]


def test_a_renaming_that_only_the_step_can_see_is_offered_at_the_next_restart(numbered):
    ready = []

    def rows(run):
        assert ready, "an earlier step has to run first"
        return Numbered.objects.all()

    prepare = TaskStep("prepare", lambda run: ready.append(run.execution_id), allow_start_if_complete=True)
    job = make_job(prepare, copy_step(QuerySetReader(rows)))
    left_half_done(job)
    Checkpoint.objects.filter(position=3).update(definition={"reader_table": "its_old_name", "reader_key": "id"})

    ready.clear()
    assert launch(job).error.type == "JobChanged"
    ready.clear()
    with pytest.raises(JobChanged, match="from its_old_name to sandbox_numbered"):
        launch(job)
    assert (launch(job, accept_changes=True).error, entries()) == (None, SIX)


def test_a_childs_change_can_be_accepted_before_its_file_is_fetched_again(csv_file):
    source = csv_file()
    child = file_job(copy_step(CsvReader(Entry), ModelWriter(Entry)))
    fetch = TaskStep("fetch", lambda run: csv_file(*map(str, SIX), header="number"), allow_start_if_complete=True)
    parent = make_job(fetch, JobStep("import", child, parameters=lambda run: {"source": source}))
    left_half_done(parent)
    source.unlink()

    child = deployed(child, steps=[task("check"), *child.steps])
    parent = deployed(parent, steps=[fetch, replace(parent.steps[1], job=child)])
    assert (launch(parent, accept_changes=True).error, entries()) == (None, SIX)
