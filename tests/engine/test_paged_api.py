import itertools
from email.utils import formatdate
from time import asctime, gmtime, time

import pytest

from batchadmin import launch
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.testing import assert_restartable
from tests.how_to import how_to, kill_9_until_done, serving
from tests.shop.models import Order

pytestmark = pytest.mark.django_db(transaction=True)

DAY = {"day": "2026-05-01"}


@pytest.fixture
def api(settings):
    class Api:
        pages, refusals = [[1, 2], [3, 4], [], [5, 6], [7]], itertools.repeat(None)

        def answer(self, query):
            if refusal := next(self.refusals, None):
                return 429, refusal, None
            number = int(query.get("page", 0))
            orders = [{"number": each, "total": f"{each}.50"} for each in self.pages[number]]
            return 200, {}, {"orders": orders, "next": str(number + 1) if number + 1 < len(self.pages) else None}

    api = Api()
    with serving(api.answer) as settings.ORDERS_URL:
        how_to("api")
        yield api


def numbers():
    return sorted(Order.objects.values_list("number", flat=True))


@pytest.mark.parametrize("last_page", [[7], []])
@pytest.mark.parametrize("chunk_size", [1, 3])
def test_it_survives_every_interruption_and_kill_9(api, last_page, chunk_size):
    api.pages[-1] = last_page
    parameters = DAY | {"chunk_size": chunk_size}
    commits = assert_restartable("pull_orders", parameters)
    assert kill_9_until_done(lambda: launch("pull_orders", **parameters)) == commits - 1 > 0
    assert numbers() == [1, 2, 3, 4, 5, 6, *last_page]


def test_it_waits_as_long_as_the_server_says_and_gets_past_a_rate_limit(api, monkeypatch):
    waits = []
    monkeypatch.setattr(StepRunner, "wait", lambda runner, seconds, for_a_retry: waits.append(seconds))
    api.pages = [[number] for number in range(12)]
    delays = itertools.chain(["7", formatdate(time() + 250, usegmt=True), "soon"], itertools.repeat("0"))
    api.refusals = (each for delay in delays for each in (None, None, {"Retry-After": delay}))
    result = launch("pull_orders", **DAY)
    assert (result.steps[0].written, result.steps[0].present, numbers()) == (12, 0, list(range(12)))
    assert waits[0] == 7 and 100 < waits[1] <= 250 and 1 <= waits[2] <= 1.25 and len(waits) == 10


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Chicago"])
def test_a_retry_after_date_that_names_no_zone_is_in_utc(api, monkeypatch, settings, zone):
    settings.TIME_ZONE = zone
    waits = []
    monkeypatch.setattr(StepRunner, "wait", lambda runner, seconds, for_a_retry: waits.append(seconds))
    api.refusals = iter([{"Retry-After": asctime(gmtime(time() + 250))}])
    assert launch("pull_orders", **DAY).status == "COMPLETED"
    assert len(waits) == 1 and 100 < waits[0] <= 250
