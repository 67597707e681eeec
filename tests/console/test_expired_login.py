import pytest

from batchadmin.models import Action
from tests.console.support import HTMX

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize(
    ("referrer", "next_page"),
    [
        ("http://testserver/instances/7/plan/", "/instances/7/plan/"),
        ("http://testserver/instances/?status=failed", "/instances/%3Fstatus%3Dfailed"),
        ("http://testserver/instances/7/stop/", "/instances/7/"),
        ("http://testserver/accounts/logout/", "/instances/7/"),
        ("http://testserver//nowhere.invalid/", "/instances/7/"),
        ("http://[", "/instances/7/"),
    ],
)
def test_the_login_leads_back_to_the_forms_page_if_that_can_be_opened(client, referrer, next_page):
    assert (
        client.post("/instances/7/restart/", headers={"Referer": referrer}).url == f"/accounts/login/?next={next_page}"
    )


@pytest.mark.parametrize("headers", [{}, HTMX], ids=["form", "upload"])
def test_the_login_and_then_one_page_say_that_nothing_was_done(client, operator, instance_url, headers):
    client.post(f"{instance_url}note/", {"note": "late"}, headers=headers)
    assert "nothing was done" in client.get("/accounts/login/").text
    client.force_login(operator)
    client.get("/", headers=HTMX)  # another tab's poll
    assert "was not carried out" in client.get(instance_url).text
    assert "was not carried out" not in client.get(instance_url).text
    assert not Action.objects.filter(name="note").exists()


def test_a_page_that_was_only_opened_has_no_such_warning(client, operator):
    assert "nothing was done" not in client.get("/", follow=True).text
    client.force_login(operator)
    assert "was not carried out" not in client.get("/").text
