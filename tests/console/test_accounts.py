"""Passwords and new users, in the standalone site."""

import pytest
from django.contrib.auth.models import Group, Permission, User
from playwright.sync_api import expect

from tests.browser import check_looks, press

pytestmark = pytest.mark.django_db(transaction=True)

NEW = "a longer pass phrase"


def test_a_user_who_is_not_staff_changes_their_password(visit, user_with):
    viewer = user_with("view_jobinstance")
    page = visit(viewer)
    press(page, viewer.username), press(page, "Change password")
    for old in ("not the password", "a password"):
        page.get_by_label("Old password").fill(old)
        page.get_by_label("New password", exact=True).fill(NEW)
        page.get_by_label("New password confirmation").fill(NEW)
        page.keyboard.press("Enter")
        if old != "a password":
            expect(page.get_by_role("alert")).to_contain_text("entered incorrectly")
            check_looks(page, ["light", "dark"])
    expect(page.get_by_text("Your password was changed.")).to_be_visible()
    expect(page.get_by_role("heading", name="Attention")).to_be_visible()
    assert User.objects.get(pk=viewer.pk).check_password(NEW)


def test_the_password_page_needs_a_login_and_a_good_password(client, user_with):
    assert 'href="/accounts/password/"' in client.get("/accounts/login/").text
    assert client.get("/accounts/password/").url == "/accounts/login/?next=/accounts/password/"
    client.force_login(user := user_with())
    form = {"old_password": "a password", "new_password1": "12345", "new_password2": "12345"}
    assert "too short" in client.post("/accounts/password/", form).text
    assert User.objects.get(pk=user.pk).check_password("a password")


def test_a_colleague_is_added_together_with_a_role(client, user_with):
    role, _ = Group.objects.get_or_create(name="batchadmin Viewer")
    role.permissions.set(Permission.objects.filter(codename="view_jobinstance"))
    client.force_login(user_with("add_user", "change_user", is_staff=True))
    assert 'name="groups"' in client.get("/admin/auth/user/add/").text
    client.post("/admin/auth/user/add/", {"username": "new", "password1": NEW, "password2": NEW, "groups": role.pk})
    client.logout()
    assert client.post("/accounts/login/", {"username": "new", "password": NEW}, follow=True).status_code == 200
    assert client.get("/instances/").status_code == 200


def test_adding_colleagues_gives_no_further_rights(client, user_with):
    client.force_login(user_with("add_user", "change_user", is_staff=True))
    others, _ = Group.objects.get_or_create(name="Payroll")
    plain = User.objects.create(username="plain")
    form = {"username": "plain", "date_joined_0": "2026-01-01", "date_joined_1": "00:00", "is_superuser": "on"}
    assert client.post(f"/admin/auth/user/{plain.pk}/change/", form | {"groups": others.pk}).status_code == 200
    assert client.post(f"/admin/auth/user/{plain.pk}/change/", form).status_code == 302
    assert not User.objects.filter(is_superuser=True).exists() and not plain.groups.exists()
    boss = User.objects.create(username="boss", is_superuser=True)
    assert client.post(f"/admin/auth/user/{boss.pk}/password/", {"password1": NEW, "password2": NEW}).status_code == 403
