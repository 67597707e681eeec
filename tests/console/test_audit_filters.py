from datetime import UTC, datetime

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext

from batchadmin import DuplicateInput, db, launch
from batchadmin.models import Action
from batchadmin.queries import ActionSearch, list_actions
from batchadmin.repository import actions
from batchadmin.repository.actions import Actor
from tests.console.support import post

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def audited(console):
    return lambda **query: console.get("/audit/", query).context["rows"]


def test_a_person_is_found_by_any_part_of_the_name_in_any_case(audited):
    for name, channel in [("omar", "console"), ("OMAR.h", "admin"), ("Émile", "command line"), ("load", "transition")]:
        actions.record("a subject", "note", Actor(name, channel), "")
    found = {text: [each.actor for each in audited(actor=text)] for text in ("Omar", ".H", "éMILE", "load", "%")}
    assert found == {"Omar": ["OMAR.h", "omar"], ".H": ["OMAR.h"], "éMILE": ["Émile"], "load": ["load"], "%": []}


def test_an_instance_brings_its_children_and_a_job_its_refused_first_launches(audited, failed_family, bad_third):
    parent, child = failed_family
    count = launch("count").instance
    launch("atomic_count")
    with pytest.raises(DuplicateInput):
        launch("import_receipts", manifest_id="N", source=bad_third)
    assert [each.instance_id for each in audited(instance=parent)] == [child, parent]
    assert [each.instance_id for each in audited(instance=f"#{child}")] == [child]
    assert [each.subject for each in audited(job="import_receipts")] == ["import_receipts N", "import_receipts M"]
    assert [each.instance_id for each in audited(job="count")] == [count]
    assert audited(job="import") == audited(instance=10**9) == audited(instance="9" * 30) == []


def test_a_day_is_one_of_the_zone_in_which_times_are_shown(audited, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    for day, hour in [(1, 14), (1, 15), (2, 14), (2, 15)]:
        Action.objects.create(subject=f"{day} {hour}", at=datetime(2026, 3, day, hour, tzinfo=UTC), refused=False)
    assert [each.subject for each in audited(since="2026-03-02", until="2026-03-02")] == ["2 14", "1 15"]
    assert audited(since="2026-03-04") == audited(until="2026-02-28") == []


def test_a_childs_restart_names_the_person_and_the_parent(console, audited, operator, open_page, failed_family):
    parent, child = failed_family
    User.objects.filter(pk=operator.pk).update(username="omar")
    post(console, f"/instances/{parent}/restart/")
    of_child, of_parent = audited(actor="Omar", name="restart")
    assert (of_parent.instance_id, of_parent.channel) == (parent, "console")
    assert (of_child.instance_id, of_child.actor, of_child.channel) == (child, "omar", "parent job")
    assert f"close_day instance {parent}" in of_child.outcome


def test_a_mistake_in_a_filter_is_named_as_the_form_names_it(console):
    shown = console.get("/audit/", {"since": "soon", "instance": "M"}).text
    assert "First day: Enter a valid date." in shown and "Instance: Enter the instance" in shown


@pytest.mark.postgres_only
def test_the_index_has_the_job_as_the_filter_spells_it():
    with CaptureQueriesContext(connection) as captured:
        list_actions(ActionSearch(job="count"), None, 25)
    with db.writing(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL enable_seqscan = off")
        cursor.execute("EXPLAIN " + captured[-1]["sql"].partition(" ORDER BY")[0])
        assert any("Index Cond" in line and "subject" in line for (line,) in cursor)


def test_what_was_done_about_undelivered_alerts_can_be_chosen(console):
    assert {"resend alerts", "dismiss alerts"} <= set(console.get("/audit/").context["names"])
