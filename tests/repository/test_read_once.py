import pytest

from batchadmin import launch
from batchadmin.errors import NoSuchInstance
from batchadmin.models import InstanceSummary
from batchadmin.repository import instances
from batchadmin.repository.read_once import reading_once
from tests.support import make_job, task

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def two_ids():
    return [launch(make_job(task("a"))).instance for _ in range(2)]


def test_only_what_is_new_is_read(two_ids, django_assert_num_queries):
    first, second = two_ids
    with reading_once(), django_assert_num_queries(2):
        summary = instances.get(first)
        with reading_once():
            assert instances.get_many(two_ids)[first] is summary
        assert instances.get(second).pk == second


def test_reads_are_fresh_again_after_the_block_even_if_it_raised(two_ids):
    with pytest.raises(NoSuchInstance), reading_once():
        instances.get(two_ids[0])
        instances.get(max(two_ids) + 1)
    for label in ("one", "other"):
        InstanceSummary.objects.update(label=label)
        assert instances.get(two_ids[0]).label == label
