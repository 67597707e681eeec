"""Finding things in Django admin, and following its links."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from batchadmin import launch
from batchadmin.admin import lists
from batchadmin.models import JobExecution, Reject, StepExecution
from tests.console.page import Page
from tests.support import receipt

pytestmark = pytest.mark.django_db(transaction=True)

ADMIN = "/admin/batchadmin"


def listed(page):
    return [row.pk for row in page.response.context["cl"].result_list]


def found(client, table, query=""):
    return listed(Page.at(client, f"{ADMIN}/{table}/?{query}"))


def follow(page, label):
    """The last such link, which is not the sidebar's. The pager's links have only a query string."""
    href = re.findall(rf'<a href="([^"]*)">{label}</a>', page.response.text)[-1].replace("&amp;", "&")
    return Page.at(page.client, page.path + href if href.startswith("?") else href)


@pytest.fixture
def days(csv_file):
    """Thirty imports, of which only the first has failed."""
    amounts = ["1.0005", *["1.00"] * 29]
    return [
        launch("import_receipts", manifest_id=f"DAY-{day:02}", source=csv_file(receipt(99), receipt(day, amount)))
        for day, amount in enumerate(amounts)
    ]


def test_an_instance_shows_how_it_stands_and_leads_to_its_family_and_its_rows(console, failed_family):
    parent, child = failed_family
    page = Page.at(console, f"{ADMIN}/jobinstance/{parent}/change/")
    assert "Status: Failed" in page.text and "decimal places" in page.text
    assert page.press("Open in the console").path == f"/instances/{parent}/"

    of_child = page.press("import_receipts M")
    assert of_child.path == f"{ADMIN}/jobinstance/{child}/change/" and "Parents: close_day M Failed" in of_child.text
    assert of_child.press("Manifest").path == f"{ADMIN}/manifest/{child}/change/"
    execution = JobExecution.objects.get(job_instance=child)
    of_execution = of_child.press(f"#{execution.pk}")
    assert "manifest_id=M" in of_execution.text
    assert "decimal places" in of_execution.press("Failure").text
    of_step = Page.at(console, f"{ADMIN}/stepexecution/{execution.steps.get(status='FAILED').pk}/change/")
    assert f'href="{of_child.path}"' in of_step.send("Checkpoint").text


def test_a_link_to_several_rows_lists_only_those_of_its_owner(console, csv_file):
    bad = [receipt(number, "<b>") for number in range(4)]
    first, _ = (
        launch("import_receipts", manifest_id=name, source=csv_file(receipt(9), *lines), max_rejects=2)
        for name, lines in (("A", bad[:2]), ("B", bad[2:]))
    )
    rejects = follow(Page.at(console, f"{ADMIN}/jobinstance/{first.instance}/change/"), "Rejects")
    assert listed(rejects) == list(
        Reject.objects.filter(key__in=["R0", "R1"]).order_by("-pk").values_list("pk", flat=True)
    )
    assert len(listed(rejects)) == 2 and f"These belong to instance {first.instance}." in rejects.text
    assert "&lt;b&gt;" in rejects.response.text and "<b>" not in rejects.response.text
    assert len(listed(follow(rejects, "Show all rejects"))) == 4


def test_instances_and_manifests_have_the_consoles_search_and_filters(console, days):
    first = days[0].instance
    for table in ("jobinstance", "manifest"):
        for query in (
            "q=day-00",
            "q=decimal+PLACES",
            f"q=%23{first}",
            "status=failed",
            "status=failed&since=2001-01-01",
        ):
            assert found(console, table, query) == [first]
        for query in ("job=close_day", "q=day-00&status=completed", "since=8000-01-01"):
            assert found(console, table, query) == []


@pytest.mark.parametrize("table", ["jobinstance", "jobexecution"])
def test_a_list_is_paged_by_id_and_never_counted(console, days, table):
    ids = [day.instance if table == "jobinstance" else day.execution for day in reversed(days)]
    with CaptureQueriesContext(connection) as full:
        newest = Page.at(console, f"{ADMIN}/{table}/?q=day")
    statements = [each["sql"] for each in full]
    older = follow(newest, "Older")
    assert listed(newest) + listed(older) == ids and "Older" not in older.labels
    assert listed(follow(older, "Newest")) == listed(newest)
    filters = re.search(r'id="changelist-filter".*?</(nav|search)>', older.response.text, re.DOTALL)[0]
    assert "?status" in filters.replace("&amp;", "?") and "before" not in filters
    assert not any("COUNT(" in each for each in statements)
    assert sum(each.startswith("SELECT") for each in statements) <= 25  # so none is made for each of its 25 rows


def test_a_search_that_no_index_serves_says_how_far_it_went(console, days, monkeypatch):
    monkeypatch.setattr(lists, "SEARCHED_AT_ONCE", 10)
    oldest = StepExecution.objects.get(status="FAILED").pk
    edge = StepExecution.objects.order_by("-pk")[9].pk
    for query in ("q=DAY-00+places", "status__exact=FAILED"):
        page = Page.at(console, f"{ADMIN}/stepexecution/?{query}")
        assert listed(page) == [] and f"Only the rows down to #{edge} were searched" in page.text
        whole = follow(page, "Search the older ones too")
        assert listed(whole) == [oldest] and "were searched" not in whole.text
    assert found(console, "stepexecution", f"q=%23{oldest}") == [oldest]
    assert found(console, "stepexecution", f"q=%23{oldest}&status__exact=COMPLETED") == []
    assert found(console, "stepexecution", f"q=places&instance={days[0].instance}") == [oldest]


def test_a_mistyped_address_leads_back_to_the_list(console, failed):
    for table in ("jobinstance", "reject"):
        for query in ("before=x", "instance=" + "9" * 30, "status=nonsense", "q=%00", "o=2", "p=7", "_facets=1"):
            assert console.get(f"{ADMIN}/{table}/?{query}", follow=True).status_code == 200
        for row in ("x", "9" * 30, "999999"):
            assert "exist" in console.get(f"{ADMIN}/{table}/{row}/change/", follow=True).text


def test_an_address_filters_by_no_hidden_field_and_is_not_silently_ignored(console, failed):
    assert console.get("/admin/batchadmin/lease/", {"token__startswith": "a"}).status_code == 400
    for query in ({"instance": failed.instance + 1}, {"job_name": "other"}):
        assert console.get("/admin/batchadmin/jobinstance/", query).url.endswith("?e=1")
