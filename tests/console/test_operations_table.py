"""An operation that is added to the table appears everywhere, with no other code."""

import runpy
from types import ModuleType

import pytest
from django import forms
from django.contrib import admin
from django.urls import include, path

from batchadmin.console import urls
from batchadmin.models import Action
from batchadmin.operations.forms import OperationForm, TextField
from batchadmin.operations.table import OPERATIONS, Bulk, Operation
from batchadmin.repository import actions, instances
from tests.console.page import Page
from tests.console.support import post

pytestmark = pytest.mark.django_db(transaction=True)


class EscalateForm(OperationForm):
    team = TextField()
    wake_up = forms.BooleanField(required=False)

    positional = ("team",)


def escalate(request, *, team, wake_up):
    outcome = f"Escalated to {team} {'now' if wake_up else 'tomorrow'}."
    actions.record(instances.get(request.instance_id), "escalate", request.actor, outcome)
    return outcome


@pytest.fixture(autouse=True)
def added_operation(monkeypatch, settings):
    operation = Operation(
        name="escalate", help="Tell a team.", form=EscalateForm, function=escalate, bulk=Bulk(past_tense="escalated")
    )
    monkeypatch.setitem(OPERATIONS, operation.name, operation)
    # URLs are built when their module is imported, so it is run again.
    console_urls = runpy.run_path(urls.__file__)["urlpatterns"]
    site = ModuleType("site_urls")
    site.urlpatterns = [
        path("", include((console_urls, "batchadmin"))),
        path("admin/", admin.site.urls),
        path("accounts/", include("django.contrib.auth.urls")),
    ]
    settings.ROOT_URLCONF = site


def escalations():
    return list(Action.objects.filter(name="escalate").values_list("channel", "outcome"))


def test_it_is_a_subcommand(manage, failed):
    assert manage("batch", "escalate", failed.instance, " ") == (
        2,
        "InvalidJobParameters: team: This field is required.\n",
    )
    assert manage("batch", "escalate", failed.instance, "billing", "--wake-up") == (0, "Escalated to billing now.\n")
    assert escalations() == [("command line", "Escalated to billing now.")]


def test_it_has_a_console_url_that_needs_the_permission(console, user_with, instance_url):
    assert "Escalated to billing tomorrow." in post(console, f"{instance_url}escalate/", team="billing")
    assert '<option value="escalate">Escalate</option>' in console.get("/audit/").text
    console.force_login(user_with("view_jobinstance"))
    assert console.post(f"{instance_url}escalate/", {"team": "billing"}).status_code == 403
    assert escalations() == [("console", "Escalated to billing tomorrow.")]


def test_it_is_a_bulk_action_in_the_console(console, failed):
    assert 'value="escalate"' in console.get("/instances/").text
    selection = {"action": "escalate", "selected": f"{failed.instance}:1"}
    assert 'name="team"' in post(console, "/instances/bulk/", **selection)
    assert "1 escalated, 0 refused" in post(console, "/instances/bulk/", **selection, confirmed="", team="billing")
    assert escalations() == [("console", "Escalated to billing tomorrow.")]


def test_it_is_an_admin_action(console, failed):
    listing = "/admin/batchadmin/jobinstance/"
    assert "Escalate selected instances" in console.get(listing).text
    asked = console.post(listing, {"action": "escalate", "_selected_action": failed.instance}, follow=True)
    Page(console, asked).press(f"Escalate instance {failed.instance}", team="billing", wake_up="on")
    assert escalations() == [("admin", "Escalated to billing now.")]
