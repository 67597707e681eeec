import pytest

from jobs.models import Receipt
from tests.docs.test_examples import blocks
from tests.support import receipt

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("page", ["docs/concepts.md", "docs/manifests.md"])
def test_the_command_loads_the_file_once(page, manage, csv_file, monkeypatch):
    source = csv_file(*map(receipt, (1, 2, 3, 4)), name="receipts.csv")
    monkeypatch.chdir(source.parent)
    arguments = blocks(page, "text")[0].split()[2:]
    assert manage(*arguments)[0] == 0
    assert manage(*arguments)[0] == 3
    assert Receipt.objects.filter(manifest_id="DAY-1").count() == 4
