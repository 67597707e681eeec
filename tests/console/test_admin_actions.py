"""Django admin's actions ask first, and are then the console's operations."""

from types import ModuleType

import pytest
from django.contrib import admin
from django.db import connection
from django.urls import path
from playwright.sync_api import expect

from batchadmin import launch
from batchadmin.models import Action
from tests.browser import check_looks, press
from tests.console.page import Page
from tests.support import status

pytestmark = pytest.mark.django_db(transaction=True)

LIST = "/admin/batchadmin/jobinstance/"


def choose(client, action, ids, query=""):
    return Page(client, client.post(LIST + query, {"action": action, "_selected_action": ids}, follow=True))


def logged():
    return list(Action.objects.filter(channel="admin").order_by("pk").values_list("name", "refused", "reason"))


@pytest.mark.parametrize("atomic_requests", [False, True])
def test_each_action_asks_and_keeps_its_reason(console, failed, no_workers, monkeypatch, atomic_requests):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    instance = failed.instance
    questions = {action: choose(console, action, instance) for action in ("stop", "restart", "abandon")}
    assert (logged(), status(instance)) == ([], "FAILED")
    assert "nothing to stop" in questions["stop"].press(f"Stop instance {instance}").text
    assert "Give a reason" in questions["abandon"].press(f"Abandon instance {instance}", reason=" ").text
    assert "was restarted" in questions["restart"].press(f"Restart instance {instance}", reason="The bank is up.").text
    assert logged() == [("stop", True, ""), ("restart", False, "The bank is up.")]


def test_a_question_that_was_asked_before_another_attempt_changes_nothing(console, failed):
    asked = choose(console, "abandon", failed.instance)
    launch("import_receipts", manifest_id="M")
    asked.press(f"Abandon instance {failed.instance}", reason="void")
    assert (status(failed.instance), logged()) == ("FAILED", [("abandon", True, "void")])


def test_abandon_names_the_children_and_returns_to_the_same_list(console, failed_family):
    parent, child = failed_family
    asked = choose(console, "abandon", parent, "?job=close_day")
    assert "This unfinished child is abandoned too: import_receipts M" in asked.text
    done = asked.press(f"Abandon instance {parent}", reason="void")
    assert done.response.redirect_chain == [(f"{LIST}?job=close_day", 302)]
    assert (status(parent), status(child), logged()[0]) == ("ABANDONED", "ABANDONED", ("abandon", False, "void"))


def test_a_restart_leaves_a_selected_child_to_its_parent(console, failed_family, no_workers):
    assert "is left to its parent" in choose(console, "restart", failed_family).press("Restart 2 instances").text
    assert [status(instance) for instance in failed_family] == ["STARTING", "FAILED"]


def test_an_instances_page_offers_what_suits_it_to_those_who_may_act(console, user_with, failed, no_workers):
    def offered():
        return [label for label in Page.at(console, f"{LIST}{failed.instance}/change/").labels if label.endswith("…")]

    assert offered() == ["Restart…", "Abandon…", "Undo…"]
    asked = choose(console, "restart", failed.instance)
    asked.press(f"Restart instance {failed.instance}")
    assert offered() == ["Stop…"]

    console.force_login(user_with("view_jobinstance", is_staff=True))
    assert offered() == [] and 'name="action"' not in console.get(LIST).text
    assert asked.send(f"Restart instance {failed.instance}").status_code == 403
    console.force_login(user_with("view_jobinstance", "operate_jobinstance"))
    assert asked.send(f"Restart instance {failed.instance}").request["PATH_INFO"] == "/admin/login/"
    assert len(logged()) == 1


def test_it_works_in_a_project_without_the_console(console, failed, settings):
    settings.ROOT_URLCONF = ModuleType("host_urls")
    settings.ROOT_URLCONF.urlpatterns = [path("admin/", admin.site.urls)]
    page = Page.at(console, f"{LIST}{failed.instance}/change/")
    assert "Open in the console" not in page.labels
    assert "Ask an administrator" in choose(console, "undo", failed.instance).text
    assert "was abandoned" in page.press("Abandon…").press(f"Abandon instance {failed.instance}", reason="void").text


def check_both_themes(page):
    """Admin's links fade from one theme's colour to the other's, so the page is loaded afresh in each."""
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        page.reload()
        check_looks(page, [scheme])


def test_an_operator_finds_an_instance_and_abandons_it_in_a_browser(failed_family, page):
    parent, child = failed_family
    page.goto(LIST)
    page.get_by_role("textbox", name="Search").fill("close_day")
    page.keyboard.press("Enter")
    expect(page.locator("#result_list tbody tr")).to_have_count(1)
    check_both_themes(page)
    page.get_by_role("link", name=f"#{parent}").click()
    expect(page.get_by_role("region", name="Step executions")).to_contain_text("Failed")
    check_both_themes(page)
    press(page, "Abandon…")
    expect(page.get_by_label("Reason")).to_be_visible()
    check_both_themes(page)
    page.get_by_label("Reason").fill("The file was resent.")
    page.get_by_label("Reason").press("Enter")
    expect(page.get_by_role("region", name="Actions")).to_contain_text("The file was resent.")
    assert (status(parent), status(child)) == ("ABANDONED", "ABANDONED")
