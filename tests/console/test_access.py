import pytest
from django.contrib.auth.models import Permission
from django.test import Client
from django.urls import reverse

from batchadmin.console.urls import urlpatterns
from batchadmin.manifests.files import keep_file
from batchadmin.models import Action, Manifest
from tests.console.support import HTMX, addresses

pytestmark = pytest.mark.django_db(transaction=True)

VIEWING = [
    "home",
    "jobs",
    "job",
    "instances",
    "tabs",
    "instance",
    "download",
    "file",
    "rejects",
    "manifests",
    "audit",
]
OPERATORS_PAGES = ["bulk", "plan", "launch", "correct", "mend", "undo-preview", "undo-differences", "check"]


def test_an_attached_repository_is_closed_too(client, user_with):
    (attached,) = (each for each in urlpatterns if str(each.pattern).startswith("spring/"))
    values = {"instance_id": 1, "name": "job", "action": "stop"}
    for each in attached.url_patterns:
        address = reverse(f"batchadmin:{each.name}", args=["java", *map(values.get, each.pattern.converters)])
        client.logout()
        assert client.get(address).url.startswith("/accounts/login/") and client.post(address).status_code == 302
        client.force_login(user_with())
        assert client.get(address).status_code == 403


def test_every_address_needs_a_login(client, failed, instance_url):
    for address in addresses(failed.instance).values():
        assert client.get(address).url == f"/accounts/login/?next={address}"
        assert client.post(address).url in (f"/accounts/login/?next={instance_url}", "/accounts/login/?next=/")
        polled = client.get(address, headers=HTMX | {"HX-Current-URL": f"http://testserver{instance_url}"})
        assert polled["HX-Redirect"] == f"/accounts/login/?next={instance_url}"
    assert Action.objects.count() == 1


def test_viewing_and_operating_are_separate_permissions(client, user_with, failed, instance_url):
    keep_file(manifest := Manifest.objects.get())
    manifest.save()
    everywhere = addresses(failed.instance)
    client.force_login(user_with("operate_jobinstance"))
    assert {client.get(address).status_code for address in everywhere.values()} == {403}
    assert {client.get(address, headers=HTMX).text for address in everywhere.values()} == {""}

    client.force_login(user_with("view_jobinstance"))
    for name, address in everywhere.items():
        expected = (200, 405) if name in VIEWING else (403, 403)
        answers = client.get(address, follow=True), client.post(address, {"reason": "x"})
        assert tuple(answer.status_code for answer in answers) == expected
    shown = client.get(instance_url).text
    assert "need the operate permission" in shown and shown.count('method="post"') == 1  # to log out
    assert Action.objects.count() == 1


def test_actions_need_post_a_csrf_token_and_an_instance(console, operator, failed):
    operator.user_permissions.add(Permission.objects.get(codename="approve_jobinstance"))
    strict = Client(enforce_csrf_checks=True)
    strict.force_login(operator)
    for name, address in addresses(failed.instance).items():
        if name not in VIEWING:
            assert console.get(address, follow=True).status_code == (200 if name in OPERATORS_PAGES else 405)
            assert strict.post(address, {"reason": "x"}).status_code == 403
    for address in addresses(10**30).values():
        if str(10**30) in address:
            assert 404 in (console.get(address).status_code, console.post(address, {"reason": "x"}).status_code)
    assert console.get("/jobs/nothing/").status_code == 404 and Action.objects.count() == 1


def test_the_site_has_a_strict_policy_and_throttles_logins(client, operator):
    def log_in(password, **extra):
        return client.post("/accounts/login/", {"username": operator.username, "password": password}, **extra)

    policy = client.get("/accounts/login/")["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert [log_in("wrong").status_code for _ in range(5)] == [200] * 4 + [429]
    assert "paused for 15 min" in log_in("a password").text
    assert log_in("a password", REMOTE_ADDR="127.0.0.2").status_code == 302


def test_polling_works_in_a_project_without_the_htmx_middleware(console, settings, instance_url):
    settings.MIDDLEWARE = [each for each in settings.MIDDLEWARE if "htmx" not in each]
    assert "<html" in console.get(instance_url).text
    assert "<html" not in console.get(instance_url, headers=HTMX).text
    console.logout()
    assert console.get(instance_url, headers=HTMX)["HX-Redirect"] == f"/accounts/login/?next={instance_url}"
