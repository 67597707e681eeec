from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone, translation

from batchadmin import launch, operations
from batchadmin.definition.registry import get_job
from batchadmin.engine.request import LaunchRequest
from batchadmin.templatetags.batchadmin_console import ago
from tests.console.support import addresses, post
from tests.support import TESTER, receipt

pytestmark = pytest.mark.django_db(transaction=True)


def test_outside_text_stays_text(console, csv_file):
    markup = '"><img src=x onerror=alert(1)>'
    cell = '"' + markup.replace('"', '""') + '"'
    source = csv_file(receipt(1, cell).replace("R1", cell), receipt(2, cell), receipt(3))
    result = launch("import_receipts", manifest_id=markup, source=source, max_rejects=1, chunk_size=1)
    post(console, f"/instances/{result.instance}/note/", note=markup)
    query = dict.fromkeys(["q", "key", "step"], markup)
    for name, address in addresses(result.instance).items():
        if name in (
            "home",
            "jobs",
            "job",
            "instances",
            "instance",
            "plan",
            "correct",
            "undo-preview",
            "manifests",
            "audit",
        ):
            shown = console.get(address, query).text
            assert markup not in shown and "&lt;img src=x" in shown, name


def test_no_page_takes_more_queries_as_the_history_grows(console, csv_file, tmp_path):
    def add_history(numbers):
        for number in numbers:
            source = csv_file(receipt(number), receipt(99, "bad"), name=str(number))
            for name, limit in ((f"good {number}", 1), (f"bad {number}", 0)):
                source.write_text(source.read_text() + "\n")
                launch("close_day", manifest_id=name, source=source, target=tmp_path / name, max_rejects=limit)
            running = LaunchRequest.to_launch(get_job("count"), {"name": str(number)})
            operations.admit_here(running, TESTER)
        return launch("close_day", manifest_id="bad 1").instance

    def queries(instance):
        counts = {}
        of_api = {"api list": "/api/instances/", "api instance": f"/api/instances/{instance}/"}
        for name, address in (addresses(instance) | of_api).items():
            if name.startswith("undo"):  # an undo has to look at each later load of its tables
                continue
            with CaptureQueriesContext(connection) as captured:
                if console.get(address, {"key": "R1"}).status_code == 200:
                    counts[name] = len(captured)
        return counts

    instance = add_history([1])
    few = queries(instance)
    add_history(range(2, 6))
    assert queries(instance) == few and len(few) == 14


@pytest.mark.parametrize(
    ("age", "text"),
    [
        (timedelta(hours=-1), "just now"),
        (timedelta(seconds=5), "just now"),
        (timedelta(minutes=90), "1\xa0hour ago"),
        (timedelta(days=3, hours=5), "3\xa0days ago"),
    ],
)
def test_an_age_has_one_unit_and_stays_in_english(age, text):
    with translation.override("de"):
        assert ago(timezone.now() - age) == text
