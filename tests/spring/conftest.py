import os
from urllib.parse import urlsplit

import pytest
from django.db import connection

from tests.missing import unavailable


@pytest.fixture(scope="session")
def database_url(django_db_setup):
    """The test database, so that the schemas made in it go when it does."""
    if connection.vendor != "postgresql":
        unavailable("Spring Batch is run on PostgreSQL: use `make test-spring`")
    return urlsplit(os.environ["DATABASE_URL"])._replace(path=connection.settings_dict["NAME"]).geturl()
