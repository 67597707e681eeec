import random
from decimal import Decimal

import pytest

from batchadmin import ChunkStep, TaskStep, launch, typed_json
from batchadmin.engine.chunks.context_copies import ContextCopies
from batchadmin.models import JobExecutionContext
from tests.support import entries, make_job, reader_of, write_entries

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("name", ["context", "job_context"])
def test_a_context_past_the_limit_fails_its_chunk_and_a_higher_limit_carries_on(name, settings):
    def grow(number, run):
        getattr(run, name)[str(number)] = "x" * 400_000
        return number

    job = make_job(ChunkStep("load", reader=reader_of([1, 2, 3]), processor=grow, writer=write_entries, chunk_size=1))
    result = launch(job)
    assert f"run.{name} takes 1,200,022 bytes as JSON, and the limit is 1,048,576" in result.error.message
    assert entries() == [1, 2]

    settings.BATCHADMIN_MAX_CONTEXT_MB = 2
    assert launch(job).status == "COMPLETED"
    assert entries() == [1, 2, 3]


def test_a_cursor_has_the_same_limit():
    job = make_job(ChunkStep("load", reader=lambda run, cursor: [(1, "x" * 2**20)], writer=write_entries))
    assert "The reader's cursor takes" in launch(job).error.message
    assert entries() == []


def test_a_stored_context_past_the_limit_can_still_be_read(settings):
    settings.BATCHADMIN_MAX_CONTEXT_MB = 2
    sizes = []
    fill = TaskStep("fill", lambda run: run.job_context.update(text="x" * 2**20))
    job = make_job(fill, TaskStep("use", lambda run: sizes.append(len(run.job_context["text"])) or sizes[1]))
    assert launch(job).status == "FAILED"
    del settings.BATCHADMIN_MAX_CONTEXT_MB
    assert (launch(job).status, sizes) == ("COMPLETED", [2**20, 2**20])


def tally(number, context):
    account = context.setdefault("accounts", {}).setdefault(str(number % 37), {"seen": [], "pair": ([], 0)})
    account["seen"].append(number)
    account["pair"][0].append(number)
    if number % 11 == 0:
        context["accounts"].pop(str(number % 5), None)
    if number % 13 == 0:
        context["accounts"] = {name: dict(each) for name, each in context["accounts"].items()}


@pytest.mark.parametrize("seed", range(8))
def test_rejected_records_leave_no_trace_in_a_nested_context(seed):
    numbers = range(200)
    by_processor, by_writer = (set(random.Random(seed + each).sample(numbers, 15)) for each in (0, 100))

    def process(number, run):
        tally(number, run.job_context)
        return run.reject(number, "no") if number in by_processor else number

    def write(items, run):
        if by_writer.intersection(items):
            raise ValueError

    step = ChunkStep("load", reader=reader_of(numbers), processor=process, writer=write, skip=ValueError, chunk_size=50)
    assert launch(make_job(step), max_rejects=30).status == "COMPLETED"
    expected = {}
    for number in numbers:
        if number not in by_processor | by_writer:
            tally(number, expected)
    assert typed_json.loads(JobExecutionContext.objects.get().text) == expected


def test_a_reject_does_not_walk_what_has_not_changed(monkeypatch):
    walked, copy = [], ContextCopies._copy
    monkeypatch.setattr(ContextCopies, "_copy", lambda *arguments: walked.append(1) or copy(*arguments))

    def process(number, run):
        run.context["last"] = number
        return run.reject(number, "no") if number % 2 else number

    fill = TaskStep("fill", lambda run: run.job_context.update(all=[{"n": each} for each in range(1000)]))
    job = make_job(fill, ChunkStep("load", reader=reader_of(range(100)), processor=process, writer=write_entries))
    assert launch(job, max_rejects=50).status == "COMPLETED"
    assert 1000 < len(walked) < 2000


def test_a_rejected_record_does_not_leave_an_equal_value_behind():
    def add(amount, run):
        run.job_context["total"] += amount
        return 1 if amount else run.reject(amount, "zero")

    start = TaskStep("start", lambda run: run.job_context.update(total=Decimal("0.00")))
    amounts = reader_of([Decimal("0.0000"), Decimal("1.50")])
    launch(make_job(start, ChunkStep("add", reader=amounts, processor=add, writer=write_entries)), max_rejects=1)
    assert JobExecutionContext.objects.get().text == '{"total":{"$decimal":"1.50"}}'
