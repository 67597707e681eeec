import shlex

import pytest
from django.contrib.auth.models import Group
from django.core.management import call_command

from batchadmin import launch
from batchadmin.models import InstanceSummary
from tests.approvals.support import asked
from tests.docs.test_examples import blocks, run_examples
from tests.support import status

pytestmark = pytest.mark.django_db(transaction=True)


def test_the_page_on_approvals(manage, approver):
    run_examples("docs/approvals.md")
    instance = InstanceSummary.objects.latest("pk").pk
    commands = blocks("docs/approvals.md", "console")[0].replace("reviewer", approver.username)
    lines = commands.replace(" 2", f" {instance}").splitlines()
    assert [manage(*shlex.split(line)[1:])[0] for line in lines] == [0, 0] and status(instance) == "COMPLETED"


def test_the_how_to(csv_file, answer, approver):
    job = run_examples("docs/how-to/payroll.md")["pay_salaries"]
    call_command("migrate", verbosity=0)
    result = launch(job, month="2026-05", source=csv_file("A,1200.00", "B,900.00", header="supplier,amount"))
    totals = dict(asked(result).figures.totals)
    assert (totals["Largest payment"], totals["Total amount of those rows"]) == ("1200.00", "2,100.00")
    assert answer(result) == 2  # an approver of the jobs without a team cannot even see it
    approver.groups.add(Group.objects.get(name="batchadmin payroll Approver"))
    assert answer(result) == 0
