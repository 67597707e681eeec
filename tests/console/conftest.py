import pytest

from batchadmin import launch, operations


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
def no_workers(monkeypatch):
    monkeypatch.setattr(operations.launching, "start_worker", lambda execution_id: None)
