import os
from urllib.parse import urlsplit

import pytest
from django.db import connection

from tests.missing import unavailable
from tests.spring import peer
from tests.spring.jvm import Jvm


@pytest.fixture(scope="session")
def database_url(django_db_setup):
    """The test database, so that the schemas made in it go when it does."""
    if connection.vendor != "postgresql":
        unavailable("Spring Batch is run on PostgreSQL: use `make test-spring`")
    return urlsplit(os.environ["DATABASE_URL"])._replace(path=connection.settings_dict["NAME"]).geturl()


@pytest.fixture(params=peer.VERSIONS)
def jvm(request, database_url, settings):
    jvm = Jvm(request.param, database_url)
    settings.BATCHADMIN_SPRING = {"java": jvm.setting}
    yield jvm
    for process in jvm.processes:
        process.kill(), process.wait()
