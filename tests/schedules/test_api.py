"""Schedules over HTTP. The client holds each reply to the OpenAPI description."""

import pytest

from batchadmin import register
from batchadmin.models import Action, ScheduleState
from tests.api.client import Api, refusal
from tests.schedules.support import daily, states
from tests.support import make_job, task

SCHEDULE = "/api/jobs/daily/schedule/"


@pytest.fixture
def api(live_server, operator):
    return Api(live_server.url, operator)


@pytest.fixture
def job(tick):
    job = daily(lambda day: None, "0 2 * * 1-5", catch_up=1)
    tick("2026-06-02 12:00"), tick("2026-06-04 12:00")
    return job


def test_a_schedule_is_read_with_the_slots_of_a_range(api, job):
    assert api.get("/api/jobs/daily/").json()["schedule"] == SCHEDULE
    found = api.get(SCHEDULE, first="2026-06-02", last="2026-06-07").json()
    assert [slot["state"] for slot in found["slots"]] == ["not scheduled", "passed over", "done", "upcoming"]
    assert (found["next_run"], found["needing_a_person"]) == ("2026-06-05T02:00:00Z", {"passed over": 1})
    assert api.get(SCHEDULE).json()["slots"] == api.get(SCHEDULE, first="2026-06-06").json()["slots"] == []
    for mistake in ({"first": "June"}, {"last": "2026-06-01"}, {"first": "2001-01-01", "last": "2026-01-01"}):
        assert refusal(api.get(SCHEDULE, **mistake)) == (400, "InvalidJobParameters")
    plain = register(make_job(task("a")))
    assert refusal(api.get(f"/api/jobs/{plain.name}/schedule/"))[0] == 404


def test_slots_are_skipped_unskipped_and_backfilled_after_a_plan(api, job, tick, operator):
    assert refusal(api.post(f"{SCHEDULE}skip/", first="2026-06-03"))[0] == 400
    assert api.post(f"{SCHEDULE}skip/", first="2026-06-03", last="2026-06-05", reason="Closed").status_code == 200
    assert api.post(f"{SCHEDULE}unskip/", first="2026-06-05").json()["address"] == SCHEDULE
    days = {"first": "2026-06-02", "last": "2026-06-04"}
    plan = api.post(f"{SCHEDULE}backfill/", plan=True, **days).json()
    assert [slot["will_run"] for slot in plan["slots"]] == [True, False, False]
    assert states(job, 2, 5) == ["not scheduled", "skipped", "done", "upcoming"]
    assert [api.post(f"{SCHEDULE}backfill/", **days).status_code for _ in range(2)] == [200, 200]
    assert tick("2026-06-04 12:01") == ["launched"]
    assert refusal(api.post(f"{SCHEDULE}backfill/", **days))[0] == 400
    assert Action.objects.values_list("actor", "channel").get(name="skip") == (operator.username, "api")


def test_a_late_retry_with_its_key_does_not_take_back_what_came_after(api, job):
    first = api.post(f"{SCHEDULE}pause/", key="k", reason="Month end").json()
    assert api.get(SCHEDULE).json()["paused"]["reason"] == "Month end"
    assert refusal(api.post(f"{SCHEDULE}pause/", reason="Month end")) == (409, "StaleRequest")
    assert api.post(f"{SCHEDULE}unpause/").status_code == 200
    assert api.post(f"{SCHEDULE}pause/", key="k", reason="Month end").json() == first
    assert ScheduleState.objects.get().paused_at is None
    assert refusal(api.post(f"{SCHEDULE}unpause/", key="k")) == (409, "IdempotencyKeyReused")
