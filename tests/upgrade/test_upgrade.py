"""The released code leaves work half done. Today's code migrates the database, and finishes that work."""

import csv
import subprocess
from dataclasses import dataclass

import pytest

from tests.conftest import ROOT
from tests.missing import unavailable
from tests.postgres import find_programs, throwaway_postgres
from tests.upgrade import undo_cases  # noqa: F401 (they add themselves to CASES)
from tests.upgrade.cases import CASES
from tests.upgrade.driver import ALREADY_COMPLETE, NEEDS_A_PERSON, Site

RELEASE = "8533d46a7d8645fee74f3963858a7a0825ad990b"

# One worker takes all the tests of a database, so that the released code leaves its work there only once.
DATABASES = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("sqlite", "postgresql")]

COUNTS = ["count", "written", "present", "amended", "filtered", "rejected", "pending", "removed", "missing"]
LISTS = ["accepted", "rejected", "filtered", "changes"]
LIST_COLUMNS = ["key", "record", "line", "attempt", "outcome"]


@dataclass
class Left:
    """What the released code did for one case."""

    case: object
    launches: list
    accounts: dict  # by instance


@pytest.fixture(scope="module")
def released_code(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        unavailable(f"this checkout lacks the released commit: {archive.stderr.decode()}")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="module", params=DATABASES)
def database_url(request):
    if request.param == "sqlite":
        yield ""
        return
    programs = find_programs()
    if programs is None:
        unavailable("PostgreSQL is not installed")
    with throwaway_postgres(programs, fsync=False) as server:
        yield server.url


@pytest.fixture(scope="module")
def folder(database_url, tmp_path_factory):
    """A new one for each database."""
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="module")
def left_behind(released_code, folder, database_url):
    left = {}
    with Site("released", released_code, folder, database_url) as released:
        released.manage("migrate", "--run-syncdb")
        for case_class in CASES:
            earlier = released.instances()
            released.launches = []
            case = case_class()
            case.leave(released)
            accounts = {instance: account_of(released, instance) for instance in released.instances() - earlier}
            left[case_class] = Left(case, released.launches, accounts)
    return left


@pytest.fixture(scope="module")
def today(left_behind, folder, database_url):
    with Site("today", ROOT, folder, database_url) as site:
        site.manage("migrate")
        yield site


def lists_of(shown):
    return [] if shown["purged"] else LISTS


def account_of(site, instance):
    """What `batch report` says, without its wording and without what a later version may add."""
    report = site.batch("report", instance)
    assert report["balanced"]
    account = {"status": report["status"]}
    account["steps"] = {step["name"]: [step[name] for name in COUNTS] for step in report["steps"]}
    for name in lists_of(site.batch("show", instance)):
        rows = csv.DictReader(site.manage("batch", "report", instance, "--csv", name).splitlines(keepends=True))
        account[name] = [[row[column] for column in LIST_COLUMNS] for row in rows]
    return account


def check_pages(site, instance):
    shown = site.batch("show", instance)
    page = f"/instances/{instance}/"
    for text in site.pages(page, f"{page}plan/", f"/api{page}"):
        assert shown["job"] in text
    site.pages(*(f"{page}{name}.csv" for name in lists_of(shown)))


@pytest.mark.parametrize("case_class", CASES, ids=lambda case_class: case_class.__name__)
def test_todays_code_finishes_what_the_release_left(case_class, left_behind, today):
    left = left_behind[case_class]
    assert left.accounts
    for instance, account in left.accounts.items():
        assert account_of(today, instance) == account
        check_pages(today, instance)

    earlier = today.instances()
    left.case.finish(today)

    refusals = {}
    for instance in left.accounts.keys() | (today.instances() - earlier):
        report = today.batch("report", instance)
        assert report["balanced"]
        assert report["status"] in ("COMPLETED", "ABANDONED")
        check_pages(today, instance)
        still_stands = report["status"] == "COMPLETED" and not report["undone"]
        refusals[instance] = ALREADY_COMPLETE if still_stands else NEEDS_A_PERSON
        today.batch("restart", instance, expect=refusals[instance])
    for instance, arguments in left.launches:
        assert today.runjob(*arguments, expect=refusals[instance])["instance"] == instance


def test_the_consoles_lists_show_the_old_instances(today):
    today.pages("/", "/jobs/", "/jobs/load_csv/", "/instances/", "/manifests/", "/audit/", "/api/instances/")
    (kept,) = today.values("batchadmin.Manifest", "instance", manifest_id="kept-file")
    for text in today.pages("/instances/?q=kept-file", "/manifests/?q=kept-file"):
        assert f"/instances/{kept}/" in text
