import subprocess
import sys

import pytest
from django.conf import settings as current
from django.core import checks
from django.core.management import call_command

from batchadmin import TaskStep, launch, operations, register
from batchadmin.definition import registry
from tests.conftest import ROOT
from tests.support import TESTER, Faulty, make_job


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
        ("BATCHADMIN_BROKER_URL", "amqp://rabbit.invalid", "W013"),
        ("BATCHADMIN_BROKER_URL", "redis://redis.invalid;amqp://rabbit.invalid", "W013"),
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


@pytest.mark.django_db(transaction=True)
def test_a_removed_job_is_named_while_it_has_unfinished_instances(capsys, django_assert_num_queries):
    def warnings(*arguments):
        call_command("check", *arguments)
        return capsys.readouterr().err

    finished = register(make_job(TaskStep("work", Faulty(times=0))))
    unfinished = register(make_job(TaskStep("work", Faulty())))
    launch(finished)
    instance = launch(unfinished).instance
    assert "W014" not in warnings("--database=default")

    del registry._jobs[finished.name], registry._jobs[unfinished.name]
    output = warnings("--database=default")
    assert output.count("W014") == 1 and f"{unfinished.name} is registered, but it has 1 unfinished instance." in output
    with django_assert_num_queries(0):
        assert "W014" not in warnings() + warnings("--tag=batchadmin")

    operations.abandon(instance, "The job is retired.", TESTER)
    assert "W014" not in warnings("--database=default")


@pytest.mark.sqlite_only
def test_a_database_can_be_checked_before_it_is_migrated(child_environment, monkeypatch, tmp_path):
    monkeypatch.setenv("DATABASE_URL", f"sqlite:///{tmp_path}/new.sqlite3")
    command = [sys.executable, ROOT / "manage.py", "check", "--database=default"]
    assert subprocess.run(command).returncode == 0
