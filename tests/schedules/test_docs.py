import shlex

from batchadmin.models import InstanceSummary
from tests.docs.test_examples import blocks, run_examples


def test_the_page_on_schedules(tick, manage):
    run_examples("docs/schedules.md")
    tick("2026-12-22 12:00")
    for line in blocks("docs/schedules.md", "console")[1].splitlines():
        assert manage(*shlex.split(line)[1:])[0] == 0
    tick("2026-12-22 12:01")
    labels = InstanceSummary.objects.filter(status="COMPLETED").order_by("pk").values_list("label", flat=True)
    assert list(labels) == [f"day=2026-11-0{day}" for day in range(2, 7)]
