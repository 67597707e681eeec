"""The search finds the same instances whether it reads them or asks the index."""

from datetime import UTC, datetime, timedelta
from itertools import product

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from batchadmin.models import InstanceSummary, JobExecution, JobInstance, Manifest
from batchadmin.queries import Search, count_by_status, instance_list, search
from batchadmin.queries.search import find_ids
from batchadmin.text import searchable

pytestmark = pytest.mark.django_db

START = datetime(2020, 1, 1, tzinfo=UTC)
TEXTS = ["day-1-23", "day-23-1", "100% (sure)", "Größe 箱", "q", "a/very/long/path/to/the/file-65536.csv", "it's {x}"]
IDS = [*range(1, 12), *range(65_530, 65_542), *range(400_000, 400_020)]  # in several blocks of the index
WORDS = [
    *TEXTS,
    *["common", "zq", "%", "_", "箱", "öß", "GRÖ", "common q", "common zq", "1-2", "sure)", "common(", "\\", "%s"],
    *["65536", "7", "#7", "7 common", "#65536 common", "400001 400002", "x/very/long/path/to/the/file-65536.csv"],
]


@pytest.fixture
def summaries(monkeypatch):
    """Newest first. All but the newest three have to be found through the index."""
    monkeypatch.setattr(search, "_NEWEST", 3)
    for number, instance_id in enumerate(IDS):
        job = ["load", "export"][number % 2]
        instance = JobInstance.objects.create(pk=instance_id, job_name=job, job_key=str(number))
        InstanceSummary.objects.create(
            instance=instance,
            job_name=job,
            status=["COMPLETED", "FAILED", "STARTED"][number % 3],
            attempts=1,
            last_execution=JobExecution.objects.create(job_instance=instance, create_time=START),
            step_names=[],
            lease_id=0,
            undo_id=IDS[0] if number % 11 == 10 else None,
            search_text=searchable(f"{job} common {TEXTS[number % len(TEXTS)]}"),
            created_at=START + timedelta(days=number),
            updated_at=START,
        )
    return list(InstanceSummary.objects.order_by("-pk"))


def has_word(summary, word):
    if word.startswith("#"):
        return word == f"#{summary.pk}"
    return word == str(summary.pk) or searchable(word) in summary.search_text


@pytest.mark.parametrize("text", WORDS)
def test_every_word_and_filter_must_match(summaries, text):
    with_words = [each for each in summaries if all(has_word(each, word) for word in text.split())]
    for job, statuses, limit in product(["", "load"], [(), ["FAILED"], ["COMPLETED", "STARTED"], ["UNDONE"]], [2, 50]):
        expected = [
            each.pk
            for each in with_words
            if job in ("", each.job_name) and (not statuses or ("UNDONE" if each.undo_id else each.status) in statuses)
        ]
        assert find_ids(Search(job, text), limit, statuses) == expected[:limit], (job, statuses, limit)


def test_dates_and_pages_bound_a_search(summaries):
    between = Search(text="common", since=START + timedelta(days=13), until=START + timedelta(days=30))
    assert find_ids(between, 50) == IDS[13:30][::-1]
    assert find_ids(between, 8, before=400_002) == IDS[17:25][::-1]
    assert find_ids(Search(text="common", since=START + timedelta(days=99)), 50) == []


@pytest.mark.parametrize(("limit", "counts"), [(100, [43, 13, 3]), (5, [6, 6, 3])])
def test_counts_stop_once_they_pass_the_limit(summaries, monkeypatch, limit, counts):
    monkeypatch.setattr(instance_list, "COUNT_LIMIT", limit)
    assert count_by_status(Search(text="common"), [(), ["FAILED"], ["UNDONE"]]) == counts


def test_the_list_of_manifests_finds_only_instances_that_have_one(summaries):
    for instance_id in IDS[:20:4]:
        Manifest.objects.create(instance_id=instance_id, job_name="load", manifest_id=str(instance_id), layouts={})
    assert find_ids(Search(text="common"), 50, with_manifest=True) == IDS[:20:4][::-1]
    assert find_ids(Search(text="export"), 50, with_manifest=True) == []


@pytest.mark.postgres_only
@pytest.mark.parametrize("text", ["common", "zq", "q", "100%", "7 common"])
def test_a_database_that_was_built_without_migrations_is_searched_without_the_index(summaries, text):
    """`pytest --nomigrations` makes the tables from the models, which have neither the index nor its function."""
    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE; DROP FUNCTION batchadmin_short_pieces CASCADE")
    expected = [each.pk for each in summaries if all(has_word(each, word) for word in text.split())]
    assert find_ids(Search(text=text), 50) == expected
    assert count_by_status(Search(text=text), [()]) == [len(expected)]


@pytest.mark.postgres_only
@pytest.mark.parametrize(("text", "column"), [("zq", "batchadmin_short_pieces("), ("zanzibar", "search_text ~~")])
def test_the_index_has_each_expression_as_the_search_spells_it(summaries, text, column):
    with CaptureQueriesContext(connection) as captured:
        find_ids(Search("load", text), 25, ["FAILED"])
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL enable_seqscan = off")
        cursor.execute("EXPLAIN " + captured[-1]["sql"])
        (condition,) = (line for (line,) in cursor if "Index Cond" in line)
    for expression in ("ARRAY[(instance_id /", "ARRAY[(status)", "ARRAY[(job_name)", column):
        assert expression in condition


@pytest.mark.postgres_only
def test_a_database_that_was_built_without_migrations_can_be_searched(summaries):
    with connection.cursor() as cursor:
        cursor.execute("DROP FUNCTION batchadmin_short_pieces CASCADE")  # until the test is rolled back
    assert find_ids(Search(text="箱"), 50) == [each.pk for each in summaries if has_word(each, "箱")]
