import shlex
import sys
from types import SimpleNamespace

import pytest

from batchadmin import launch
from tests import shop
from tests.docs.test_examples import blocks, run_examples
from tests.shop.models import Customer

pytestmark = pytest.mark.django_db(transaction=True)

PAGE = "docs/external-calls.md"


class Payments:
    """Declines customer 2, and times out at the first call for customer 3."""

    class Declined(Exception):
        pass

    def __init__(self):
        self.called_for = []
        self.unanswered_key = None

    def charge(self, customer_id, amount, idempotency_key):
        self.called_for.append(customer_id)
        if customer_id == 2:
            raise self.Declined
        if customer_id == 3 and self.unanswered_key is None:
            self.unanswered_key = idempotency_key
            raise TimeoutError
        return f"ch_{customer_id}"


@pytest.mark.parametrize(("answer", "called_for"), [(0, [1, 2, 3, 4]), (1, [1, 2, 3, 3, 4])])
def test_a_call_is_made_again_only_if_the_operator_says_that_it_did_not_happen(answer, called_for, manage, monkeypatch):
    payments = Payments()
    monkeypatch.setitem(sys.modules, "shop", SimpleNamespace(payments=payments))
    monkeypatch.setitem(sys.modules, "shop.models", shop.models)
    Customer.objects.bulk_create(Customer(pk=number) for number in (1, 2, 3, 4))
    job = run_examples(PAGE)["charge_everyone"]

    failed = launch(job, max_rejects=1)
    assert (failed.status, failed.steps[0].written, failed.steps[0].rejected) == ("FAILED", 1, 1)

    command = blocks(PAGE, "console")[0].splitlines()[answer]
    command = command.replace(" ID KEY ", f" {failed.instance} {payments.unanswered_key} ")
    assert manage(*shlex.split(command)[1:])[0] == 0
    assert launch(job).status == "COMPLETED"
    assert payments.called_for == called_for
