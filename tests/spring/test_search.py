"""A search of a long history finds every match, or else says which instances it has covered."""

from datetime import UTC, datetime, timedelta
from itertools import count, product

import psycopg
import pytest
from playwright.sync_api import expect

from batchadmin.queries import Search
from batchadmin.spring import search
from batchadmin.spring.overview import SpringOverview
from batchadmin.spring.repositories import get_repository
from tests.browser import check_looks
from tests.spring import peer

pytestmark = pytest.mark.django_db(transaction=True)

START = datetime(2020, 1, 1, tzinfo=UTC)
IDS = range(1001, 1101)
_schemas = count()


def job_of(number):
    if number <= 1005:
        return "dormant"
    return ["even", "odd"][number % 2]


def status_of(number):
    if number % 25 == 0:
        return "STOPPED"
    return ["COMPLETED", "FAILED", "COMPLETED", "UNKNOWN"][number % 4]


def parameter_of(number):
    return {1003: "zq rare", 1010: "rare", 1099: "zq"}.get(number, "plain")


def message_of(number):
    return "The ledger is closed." if status_of(number) == "FAILED" else ""


def has_word(number, word):
    texts = [job_of(number), f"file={parameter_of(number)}", message_of(number)]
    return word.removeprefix("#") == str(number) or any(word in text for text in texts)


@pytest.fixture
def history(database_url, settings, monkeypatch):
    """Each instance first had an attempt whose words no longer count. A page of 26 rows covers 26 instances."""
    monkeypatch.setattr(search, "_NEWEST_PER_ROW", 1)
    monkeypatch.setattr(search, "_MOST_WITH_A_WORD", 10)
    monkeypatch.setattr(search, "_MOST_FILTERED", 10)
    schema = f"searched_{next(_schemas)}"
    peer.create_repository(6, database_url, schema)
    with psycopg.connect(database_url, options=f"-c search_path={schema}") as database:
        for number in IDS:
            database.execute("INSERT INTO batch_job_instance VALUES (%s, 0, %s, %s)", [number, job_of(number), number])
            attempts = [("FAILED", "", "qq"), (status_of(number), message_of(number), parameter_of(number))]
            for attempt, (status, message, parameter) in enumerate(attempts):
                execution = number + 1000 * attempt
                created = (START + timedelta(days=number - IDS[0])).replace(tzinfo=None)
                database.execute(
                    "INSERT INTO batch_job_execution (job_execution_id, job_instance_id, create_time, status,"
                    " exit_message) VALUES (%s, %s, %s, %s, %s)",
                    [execution, number, created, status, message],
                )
                database.execute(
                    "INSERT INTO batch_job_execution_params VALUES (%s, 'file', 'java.lang.String', %s, 'Y')",
                    [execution, parameter],
                )
    settings.BATCHADMIN_SPRING = {"java": {"url": database_url, "schema": schema, "time_zone": "UTC"}}
    with get_repository("java").session() as session:
        yield SpringOverview(session)


def found(history, wanted, statuses=(), before=None):
    rows, searched = history.listing(statuses, wanted, before, 26)
    return [row.id for row in rows], searched


def test_no_match_is_left_out_of_the_instances_that_were_searched(history):
    texts = ["zq", "qq", "rare", "rare zq", "ledger", "file", "file zq", "dorm", "odd", "1003", "#1003 zq", "e"]
    tabs = {(): None, ("FAILED",): ("FAILED", "UNKNOWN"), ("STOPPED",): ("STOPPED",)}
    for text, job, tab, before in product(texts, ["", "odd", "dormant"], tabs, [None, 1050]):
        expected = [
            number
            for number in reversed(range(IDS.start, before or IDS.stop))
            if job in ("", job_of(number))
            and (not tab or status_of(number) in tabs[tab])
            and all(has_word(number, word) for word in text.split())
        ]
        case = (text, job, tab, before)
        assert found(history, Search(job, text, may_scan=True), tab, before) == (expected[:26], None), case
        ids, searched = found(history, Search(job, text), tab, before)
        if searched:
            assert not expected or expected[0] < searched.stop, case
            expected = [number for number in expected if number in searched or str(number) == text]
        assert ids == expected[:26], case


def test_only_a_search_that_nothing_narrows_is_cut_short(history):
    assert found(history, Search(text="zq")) == ([1099], range(1075, 1101))
    assert found(history, Search("even", "ledger")) == ([], range(1075, 1101))
    assert found(history, Search(text="zq", until=START + timedelta(days=50))) == ([], range(1025, 1051))

    assert found(history, Search(text="zq rare")) == ([1003], None)
    assert found(history, Search("dormant", "zq")) == ([1003], None)
    assert found(history, Search(text="e"), ["STOPPED"]) == ([1100, 1075, 1050, 1025], None)
    assert found(history, Search(text="zq", since=START + timedelta(days=80))) == ([1099], None)
    assert found(history, Search(text="zq", since=START + timedelta(days=500))) == ([], None)


def test_the_page_says_what_was_searched_and_offers_the_rest(history, page, live_server, monkeypatch):
    monkeypatch.setattr("batchadmin.spring.overview.COUNT_LIMIT", 25)
    page.goto(f"{live_server.url}/spring/java/instances/?q=zq")
    expect(page.locator("#searched")).to_contain_text("Only instances 1075 to 1100 were searched")
    expect(page.locator("#tabs .count")).to_have_text(["1+", "0+", "1+", "0+", "0+", "0+"])
    expect(page.locator(".rows > li")).to_have_count(1)
    check_looks(page, ("light", "dark"))

    page.get_by_role("link", name="search the older ones too").click()
    expect(page.locator(".rows > li")).to_have_count(2)
    expect(page.locator("#tabs .count")).to_have_text(["2", "0", "2", "0", "0", "0"])
    expect(page.locator("#searched")).to_have_count(0)
