"""What the nginx configuration in docs/deploying.md is there for."""

import pytest
import requests
from django.db import connection

from batchadmin import launch
from batchadmin.repository.models import LedgerPage
from tests.processes.deployment import PASSWORD, USERNAME, holding
from tests.support import receipt, wait_for

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow, pytest.mark.postgres_only]


@pytest.fixture
def session(deployment):
    """It is logged in, and trusts only the proxy's certificate."""
    with requests.Session() as session:
        session.trust_env = False
        session.verify = str(deployment.certificate)
        session.headers["Origin"] = deployment.url
        login = session.get(deployment.url)
        form = {"username": USERNAME, "password": PASSWORD, "csrfmiddlewaretoken": session.cookies["csrftoken"]}
        assert session.post(login.url, form).url == f"{deployment.url}/"
        yield session


def test_the_login_travels_only_over_tls(session, deployment):
    assert {cookie.name: cookie.secure for cookie in session.cookies} == {"csrftoken": True, "sessionid": True}
    assert "Strict-Transport-Security" in session.get(deployment.url).headers
    plain = session.get(f"{deployment.plain_url}/jobs/", allow_redirects=False)
    assert plain.headers["Location"] == "https://127.0.0.1/jobs/"


def test_a_download_begins_before_it_is_whole_and_fails_if_it_breaks_off(session, deployment, csv_file):
    instance = launch("import_receipts", manifest_id="M", source=csv_file(receipt(1))).instance
    with holding(f"LOCK TABLE {LedgerPage._meta.db_table}") as waiting:
        download = session.get(f"{deployment.url}/instances/{instance}/accepted.csv", stream=True, timeout=60)
        pieces = download.iter_content(None)
        assert b"key,outcome" in next(pieces)
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_terminate_backend(%s)", wait_for(waiting))
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        list(pieces)
