from datetime import timedelta

import pytest

from batchadmin import retention
from batchadmin.repository.purging import KINDS
from tests.approvals.conftest import answer, approver  # noqa: F401
from tests.schedules.conftest import clock, deliver, feed, only_own_jobs, runs_here, tick  # noqa: F401
from tests.support import TESTER
from tests.taking_back.conftest import books  # noqa: F401


@pytest.fixture(autouse=True)
def own_site(settings, tmp_path, transactional_db):
    """Partitions run in turn, since other processes would lack the jobs that a test defines."""
    settings.BATCHADMIN_HOME = tmp_path / "home"
    settings.BATCHADMIN_PARTITION_PROCESSES = 1


@pytest.fixture
def purge():
    """Removes all that is older than so many days. A keyword gives one kind an age of its own."""

    def run(days=0, *, delete=True, **days_by_kind):
        ages = {kind: timedelta(days=days_by_kind.get(kind, days)) for kind in KINDS}
        return retention.purge(ages, TESTER, delete=delete)

    return run


@pytest.fixture(params=[False, True], ids=["whole", "purged"])
def maybe_purge(request, purge):
    return purge if request.param else lambda **ages: None
