import pytest
from django.conf import settings as current
from django.core import checks


def found():
    return [each.id.removeprefix("batchadmin.") for each in checks.run_checks(tags=["batchadmin"]) if each.hint]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("ROOT_URLCONF", "django.contrib.auth.urls", "W010"),
        ("INSTALLED_APPS", [each for each in current.INSTALLED_APPS if each != "django_htmx"], "E011"),
        ("MIDDLEWARE", [each for each in current.MIDDLEWARE if "messages" not in each], "E012"),
        ("TEMPLATES", [], "E013"),
        ("LOGIN_URL", "/nowhere/", "W011"),
        ("BATCHADMIN_HOME", "var", "E014"),
        ("MEDIA_ROOT", str(current.BATCHADMIN_HOME.parent), "E015"),
        ("BATCHADMIN_READ_FOLDERS", "/srv/inbox", "E016"),
        ("BATCHADMIN_LEASE_SECONDS", "30", "E016"),
        ("BATCHADMIN_URL", "batch.example.com", "E023"),
        ("BATCHADMIN_WRITE_FOLDERS", ["/"], "E017"),
        ("BATCHADMIN_LEASE_SECONDS", 0, "E018"),
        ("BATCHADMIN_METRICS_TOKEN", "secret", "E019"),
        ("BATCHADMIN_SPRING", {"java": {"url": "postgresql:///x"}}, "E022"),
        ("BATCHADMIN_SPRING", {"java": {"url": "", "time_zone": "Mars"}}, "E022"),
        ("BATCHADMIN_SPRING", {"java": {"url": "", "time_zone": "UTC", "actions": "false"}}, "E022"),
        ("BATCHADMIN_SPRING", {"java": {"url": "", "time_zone": "UTC", "restart": "java -jar x"}}, "E022"),
    ],
)
def test_a_missing_or_unsafe_setting_is_named_with_its_fix(settings, name, value, expected):
    assert found() == []
    setattr(settings, name, value)
    assert set(found()) == {expected}
