from datetime import timedelta

import pytest
from django.contrib.auth.models import Permission
from django.utils import timezone
from playwright.sync_api import expect

from batchadmin import register, teams
from batchadmin.errors import NotPermitted
from batchadmin.models import Action, Delivery
from batchadmin.operations import undelivered as operations
from batchadmin.queries.undelivered import undelivered
from batchadmin.testing import wait_for_alerts
from tests.alerts.conftest import PATH, launch_and_send
from tests.browser import check_looks, press
from tests.console.support import post
from tests.support import TESTER, make_job, task

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def leave_undelivered(hook, retry):
    """Gives the id of the newest delivery. The server has recovered by then."""

    def leave(count, **arguments):
        hook.answer = 500
        job = register(make_job(task("a"), announce_completion=True, **arguments))
        for number in range(count):
            launch_and_send(job, run_id=number + 1)
        Delivery.objects.update(since=timezone.now() - timedelta(days=1), tries=29)
        retry()
        hook.answer, hook.requests = 200, []
        return Delivery.objects.latest("pk").pk

    return leave


@pytest.fixture
def payroll_permissions():
    kind = Permission.objects.get(codename="view_jobinstance").content_type
    for right in teams.Right:
        Permission.objects.get_or_create(codename=teams.codename(right, "payroll"), content_type=kind)
    yield
    Permission.objects.filter(codename__endswith="_team_payroll").delete()


@pytest.mark.parametrize(("flag", "sent"), [("--resend", 2), ("--dismiss", 0)])
def test_the_command_and_the_metrics_show_them_until_someone_acts(
    leave_undelivered, hook, retry, client, settings, flag, sent
):
    def metrics():
        return client.get("/metrics/", headers={"Authorization": "Bearer token"}).text

    settings.BATCHADMIN_METRICS_TOKEN = "token"
    leave_undelivered(2)
    code, output = retry("--json")
    assert (code, output["unsent"], len(output["undelivered"]), hook.requests) == (1, [], 2, [])
    assert "--resend" in retry()[1] and "batchadmin_undelivered_alerts 2.0" in metrics()
    assert (retry(flag)[0], len(hook.requests)) == (0, sent)
    assert "batchadmin_undelivered_alerts 0.0" in metrics()


def test_a_button_takes_only_what_the_page_showed_and_a_second_press_does_nothing(leave_undelivered, console, hook):
    seen = leave_undelivered(2)
    shown = console.get("/").text
    assert "2 alerts could not be sent to webhook 1" in shown and PATH not in shown
    leave_undelivered(1)
    assert "2 alerts will not be sent." in post(console, f"/alerts/{seen}/dismiss/")
    assert "No undelivered alert was left" in post(console, f"/alerts/{seen}/resend/")
    assert "1 alert could not be sent" in console.get("/").text and hook.requests == []
    assert Action.objects.get(name="dismiss alerts").outcome == "2 undelivered alerts, for webhook 1."


def test_only_its_team_sees_an_undelivered_alert_and_only_its_operators_act(
    leave_undelivered, hook, settings, user_with, operator, payroll_permissions
):
    settings.BATCHADMIN_TEAMS = {"payroll": {"WEBHOOKS": [hook.as_json]}}
    newest = leave_undelivered(1, team="payroll")
    with teams.acting_for(operator):
        assert undelivered() == []
        assert operations.dismiss(TESTER, newest) == operations.dismiss(TESTER, newest + 1)
    with teams.acting_for(user_with("view_team_payroll")):
        assert [each.can_operate for each in undelivered()] == [False]
        with pytest.raises(NotPermitted):
            operations.dismiss(TESTER, newest)
    with teams.acting_for(user_with("view_team_payroll", "operate_team_payroll")):
        assert operations.dismiss(TESTER, newest) == "1 alert will not be sent."
    assert Action.objects.get(name="dismiss alerts").team == "payroll"


def test_an_operator_sends_them_again_in_a_browser(leave_undelivered, hook, page):
    leave_undelivered(4)
    page.reload()
    expect(page.locator("#waiting")).to_contain_text("and 1 more")
    check_looks(page)
    press(page, "Resend")
    expect(page.get_by_text("4 alerts will be tried now")).to_be_visible()
    wait_for_alerts()
    assert len(hook.subjects()) == 4
