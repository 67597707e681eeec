from contextlib import suppress

import pytest
from django.core.management import call_command

from batchadmin.operations import enqueuing, launching

pytest.register_assert_rewrite("tests.api.client")
from tests.api.client import Api  # noqa: E402


class Workers:
    """Holds the executions that are handed over, until the test runs them in its own process."""

    def __init__(self):
        self.waiting = []

    def finish(self):
        while self.waiting:
            with suppress(SystemExit):
                call_command("batchworker", self.waiting.pop(0))


@pytest.fixture
def workers(monkeypatch, transactional_db):
    workers = Workers()
    for module in (launching, enqueuing):
        monkeypatch.setattr(module, "start_worker", workers.waiting.append)
    return workers


@pytest.fixture
def api_as(live_server, workers, settings, tmp_path):
    settings.BATCHADMIN_READ_FOLDERS = settings.BATCHADMIN_WRITE_FOLDERS = [tmp_path]
    return lambda user: Api(live_server.url, user)


@pytest.fixture
def api(api_as, operator):
    return api_as(operator)
