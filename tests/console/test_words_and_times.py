import re
from datetime import UTC, datetime

import pytest

from batchadmin.text import local_time

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_jobs_parameters_have_the_labels_of_its_form(console):
    labels = re.findall("<dt>(.*?)</dt>", console.get("/jobs/import_receipts/").text.partition("<footer>")[0])
    assert labels[:3] == ["Import id", "File", "Partitions"] and "Bad records allowed" in labels
    assert not [label for label in labels if "_" in label]


@pytest.mark.parametrize("address", ["/", "/jobs/", "/jobs/count/", "/instances/", "/audit/"])
def test_no_empty_page_sends_its_reader_to_the_command_line(open_page, address):
    assert "manage.py" not in open_page(address).text


def test_a_time_names_its_zone_through_a_change_of_the_clocks(settings):
    settings.TIME_ZONE = "Europe/London"
    times = [local_time(datetime(2026, 10, 25, hour, 30, tzinfo=UTC)) for hour in (0, 1)]
    assert times == ["2026-10-25 01:30:00 BST", "2026-10-25 01:30:00 GMT"]
    settings.USE_TZ = False
    assert local_time(datetime(2026, 7, 1, 3)) == "2026-07-01 03:00:00 BST"


def test_the_account_menu_leads_to_the_password_form(open_page):
    assert open_page("/").press("Change password").path == "/accounts/password/"
