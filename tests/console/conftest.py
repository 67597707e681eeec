from contextlib import suppress

import pytest
from django.core.management import call_command

from batchadmin import launch, operations

pytest.register_assert_rewrite("tests.console.page")
from tests.console.page import Page  # noqa: E402


@pytest.fixture
def failed(bad_third):
    return launch("import_receipts", manifest_id="M", source=bad_third, chunk_size=2)


@pytest.fixture
def instance_url(failed):
    return f"/instances/{failed.instance}/"


@pytest.fixture
def failed_family(bad_third, tmp_path):
    """The ids of a failed parent and of its failed child."""
    parent = launch("close_day", manifest_id="M", source=bad_third, target=tmp_path / "out.csv")
    return [parent.instance, parent.steps[0].child]


@pytest.fixture
def open_page(console, monkeypatch, settings, tmp_path):
    """What its pages launch runs at once in this process, so it may be a job that only the test has."""

    def run_here(execution_id):
        with suppress(SystemExit):
            call_command("batchworker", execution_id)

    monkeypatch.setattr(operations.launching, "start_worker", run_here)
    settings.BATCHADMIN_READ_FOLDERS = settings.BATCHADMIN_WRITE_FOLDERS = [tmp_path]
    return lambda address: Page.at(console, address)


@pytest.fixture
def no_workers(monkeypatch):
    monkeypatch.setattr(operations.launching, "start_worker", lambda execution_id: None)
