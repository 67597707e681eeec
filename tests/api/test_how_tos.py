from types import SimpleNamespace

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import RequestFactory

from batchadmin.models import Action, JobInstance
from jobs.models import Receipt
from tests.docs.test_examples import run_examples
from tests.support import receipt

pytestmark = pytest.mark.django_db(transaction=True)


def test_launching_from_a_view(workers, operator, csv_file, settings, tmp_path):
    view = run_examples("docs/how-to/launch-from-a-view.md")["upload_receipts"]
    settings.RECEIPTS_FOLDER = tmp_path
    replies = []
    for number in (1, 1, 2):
        file = SimpleUploadedFile("day.csv", csv_file(receipt(number)).read_bytes())
        request = RequestFactory().post("/", {"day": "2026-03-01", "file": file})
        request.user = operator
        replies.append(view(request))
    first, second_click, another_file = replies
    assert first.url == second_click.url == f"/instances/{JobInstance.objects.get().pk}/"
    assert another_file.status_code == 409
    workers.finish()
    assert Receipt.objects.count() == 1 and Action.objects.get(refused=False).actor == operator.username


def test_launching_from_another_service(api, workers, bad_third, monkeypatch):
    monkeypatch.setenv("BATCH_URL", api.url + "/")
    monkeypatch.setenv("BATCH_TOKEN", api.token)
    names = run_examples("docs/how-to/launch-from-a-service.md")
    names["time"] = SimpleNamespace(sleep=lambda seconds: workers.finish())
    for _ in range(2):
        instance, rejected = names["import_receipts"]("2026-03-01", bad_third)
        assert instance["state"] == "COMPLETED" and "R3" in rejected
    assert (JobInstance.objects.count(), Receipt.objects.count()) == (1, 3)
