"""The console in a project that uses LoginRequiredMiddleware."""

import re

import pytest
from django.urls import URLResolver

from batchadmin.console import urls

pytestmark = pytest.mark.django_db(transaction=True)

OPEN_TO_ALL = ["/health/", "/metrics/"]


def addresses(patterns=urls.urlpatterns, prefix="/"):
    for each in patterns:
        address = prefix + re.sub(r"<.*?>", "1", str(each.pattern))
        if address == "/api/":  # it answers in JSON, and has tests of its own
            continue
        if isinstance(each, URLResolver):
            yield from addresses(each.url_patterns, address)
        elif address not in OPEN_TO_ALL:
            yield address


@pytest.fixture(autouse=True)
def login_required(settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_expired_poll_or_form_sends_the_whole_page_to_the_login(client, method):
    headers = {"HX-Request": "true", "HX-Current-URL": "http://testserver/instances/"}
    answers = [client.generic(method, address, headers=headers) for address in addresses()]
    assert {(each.status_code, each.get("HX-Redirect")) for each in answers} == {
        (200, "/accounts/login/?next=/instances/")
    }


def test_an_expired_action_returns_to_a_page_that_can_be_read(client):
    assert client.post("/instances/7/stop/").url == "/accounts/login/?next=/instances/7/"


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_every_address_still_needs_a_login_and_a_permission(client, user_with, method):
    answers = [client.generic(method, address) for address in addresses()]
    assert {(each.status_code, each.url.partition("?")[0]) for each in answers} == {(302, "/accounts/login/")}
    client.force_login(user_with())
    assert {client.generic(method, address).status_code for address in addresses()} == {403}


def test_probes_need_no_login_and_metrics_still_need_their_token(client, settings):
    settings.BATCHADMIN_METRICS_TOKEN = "0123456789abcdefghij"
    assert [client.get(address).status_code for address in OPEN_TO_ALL] == [200, 401]
