"""A checkpoint records whether the job's code wrote more than the records."""

import math
from contextlib import closing

import pytest
from django.db import connection, transaction
from django.db.models.signals import post_save, pre_save

from batchadmin import ChunkStep, ModelWriter, QuerySetReader, launch
from batchadmin.engine.chunks.hidden_text import HiddenFields
from batchadmin.engine.chunks.outcomes import ChunkOutcomes
from batchadmin.engine.chunks.processing import ChunkProcessor
from batchadmin.engine.chunks.reading import open_chunks
from batchadmin.engine.steps.run import Run, RunState
from batchadmin.items.protocols import WriterStart
from batchadmin.repository.models import Checkpoint
from tests.sandbox.models import Archived, Entry, Numbered, Specimen
from tests.support import Faulty, make_job, reader_of

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")

IN_BULK = ModelWriter(Numbered, key="number")
SAVING = ModelWriter(Numbered, key="number", save=True)


def step_with(effect=None, writer=IN_BULK, **arguments):
    def process(item, run):
        effect()
        return item

    reader = reader_of([{"number": 1}, {"number": 2}])
    return ChunkStep("load", reader=reader, processor=effect and process, writer=writer, **arguments)


def flags():
    return list(Checkpoint.objects.order_by("pk").values_list("wrote_elsewhere", flat=True))


def wrote_elsewhere(step, **options):
    assert launch(make_job(step), **options).error is None
    return flags()[-1]


def add_entry(**arguments):
    Entry.objects.create(number=1)


def lock_entries():
    with transaction.atomic():
        list(Entry.objects.select_for_update())


def add_and_roll_back():
    with transaction.atomic():
        add_entry()
        transaction.set_rollback(True)


def copy_entry():
    with connection.cursor() as cursor, cursor.copy("COPY sandbox_entry (number) FROM STDIN") as copy:
        copy.write_row([1])


def call_procedure():
    with connection.cursor() as cursor:
        cursor.callproc("now")


@pytest.fixture
def on_signal():
    yield lambda signal: signal.connect(add_entry, sender=Numbered)
    pre_save.disconnect(add_entry, sender=Numbered)
    post_save.disconnect(add_entry, sender=Numbered)


@pytest.mark.parametrize("replay_safe", [False, True])
@pytest.mark.parametrize("max_rejects", [0, 5])
@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        (add_entry, True),
        (lambda: transaction.on_commit(lambda: None), True),
        pytest.param(copy_entry, True, marks=pytest.mark.postgres_only),
        pytest.param(call_procedure, True, marks=pytest.mark.postgres_only),
        (lambda: None, False),
        (lock_entries, False),
        (add_and_roll_back, False),
    ],
)
def test_what_counts_in_a_processor(effect, expected, max_rejects, replay_safe):
    assert wrote_elsewhere(step_with(effect, replay_safe=replay_safe), max_rejects=max_rejects) is expected


def test_a_write_to_another_database_counts():
    assert wrote_elsewhere(step_with(lambda: Archived.objects.update(number=1), replay_safe=True))


def test_writes_for_present_and_rejected_records_do_not_count():
    def add_and_reject_two(item, run):
        add_entry()
        if item["number"] == 2:
            run.reject(item, "even")
        return item

    Numbered.objects.create(number=1)
    step = ChunkStep("load", reader=step_with().reader, processor=add_and_reject_two, writer=IN_BULK)
    assert wrote_elsewhere(step, max_rejects=1) is False


def test_a_writer_function_writes_only_records():
    assert wrote_elsewhere(step_with(lambda: None, lambda items, run: add_entry())) is False


@pytest.mark.parametrize("signal", [pre_save, post_save])
def test_a_models_code_counts_when_it_writes_to_another_table(signal, on_signal):
    assert wrote_elsewhere(step_with(writer=SAVING)) is False
    on_signal(signal)
    assert wrote_elsewhere(step_with(writer=SAVING)) is False  # both are present
    Numbered.objects.filter(number=2).delete()
    assert wrote_elsewhere(step_with(writer=SAVING)) is True


@pytest.mark.parametrize("adds", [False, True])
def test_a_subclass_counts_when_it_writes_to_another_table(adds):
    class Subclass(ModelWriter):
        def __call__(self, items, run):
            super().__call__(items, run)
            if adds:
                add_entry()

    Specimen.objects.create(key=1, text="old")
    reader = reader_of([{"key": 1, "text": "new"}, {"key": 2, "text": "new"}])
    assert wrote_elsewhere(ChunkStep("load", reader=reader, writer=Subclass(Specimen, update=["text"]))) is adds


def test_each_attempt_answers_for_its_own_commits():
    job = make_job(step_with(Faulty(add_entry)))
    assert (launch(job).status, launch(job).status, flags()) == ("FAILED", "COMPLETED", [False, True])


def test_each_partition_answers_for_itself(settings):
    def add_for_last(row, run):
        if row.key == 2:
            add_entry()
        return {"number": row.key}

    settings.BATCHADMIN_PARTITION_PROCESSES = 1
    Specimen.objects.bulk_create([Specimen(key=1), Specimen(key=2)])
    reader = QuerySetReader(Specimen.objects.all())
    launch(make_job(ChunkStep("load", reader=reader, processor=add_for_last, writer=IN_BULK, partitions=2)))
    assert flags() == [False, False, True]


@pytest.mark.parametrize(("effect", "expected"), [(add_entry, True), (lock_entries, False)])
def test_a_dry_run_reports_writes_for_present_records_from_one_pass(effect, expected):
    Numbered.objects.bulk_create([Numbered(number=1), Numbered(number=2)])
    step = step_with(effect)
    run = Run.before_launch(make_job(step), "load", {}, RunState(is_dry_run=True))
    with (
        transaction.atomic(),
        closing(step.chunk_writer.open(run, WriterStart())) as session,
        open_chunks(run, step, None) as chunks,
    ):
        outcomes = ChunkOutcomes(next(chunks), session, HiddenFields(step, run), math.inf, None)
        processor = ChunkProcessor(step, run, outcomes, position=0, rejects_left=math.inf)
        processor.run()
    assert (processor.wrote_elsewhere, processor.rollbacks) == (expected, 0)
