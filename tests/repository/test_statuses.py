import pytest
from django.apps import apps
from django.db import connection
from django.test.utils import CaptureQueriesContext

from batchadmin.models import Failure, Status, StepExecution
from batchadmin.repository import instance_state, partitions, steps
from batchadmin.repository.statuses import IllegalStatusChange
from tests.support import TESTER, make_job, status, task

pytestmark = pytest.mark.django_db

JOB = make_job(task("a"))
WRITES = {
    "start": lambda summary: instance_state.mark_started(summary, "a release"),
    "ask to stop": instance_state.mark_stopping,
    "stop": lambda summary: instance_state.close(summary, Status.STOPPED),
    "fail": lambda summary: instance_state.close(summary, Status.FAILED, Failure(error_type="Error", message="no")),
    "complete": lambda summary: instance_state.close(summary, Status.COMPLETED),
    "abandon": lambda summary: instance_state.abandon(summary, TESTER, "no longer wanted"),
    "supersede": lambda summary: instance_state.supersede(summary, summary, TESTER),
    "restart": lambda summary: instance_state.add_execution(summary, JOB, {}, {}, None),
}


def instance_after(*writes):
    summary = instance_state.create(JOB, {}, None, JOB.team)
    instance_state.add_execution(summary, JOB, {}, {}, None)
    for write in writes:
        WRITES[write](summary)
    return summary


def open_step(summary, name="a"):
    return steps.start(summary.last_execution_id, name, "TaskStep", None, None).pk


def every_row():
    return {model: list(model.objects.values()) for model in apps.get_app_config("batchadmin").get_models()}


@pytest.mark.parametrize(
    ("earlier", "illegal"),
    [
        ([], ["complete", "abandon", "supersede", "restart"]),
        (["start"], ["start", "abandon", "supersede", "restart"]),
        (["start", "ask to stop"], ["abandon", "supersede", "restart"]),
        (["start", "stop"], ["start", "ask to stop", "stop", "fail", "complete"]),
        (["start", "fail"], ["start", "ask to stop", "stop", "fail", "complete"]),
        (["start", "complete"], list(WRITES)),
        (["start", "fail", "abandon"], list(WRITES)),
    ],
)
def test_an_illegal_change_of_an_execution_is_refused_and_changes_nothing(earlier, illegal):
    summary = instance_after(*earlier)
    open_step(summary)
    before = every_row()
    for write in illegal:
        with pytest.raises(IllegalStatusChange, match=f"An execution cannot go from {summary.status} to"):
            WRITES[write](summary)
        assert every_row() == before, write


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        (["start", "ask to stop", "complete"], "COMPLETED"),
        (["start", "ask to stop", "fail"], "FAILED"),
        (["ask to stop", "start"], "STOPPING"),
        (["ask to stop", "stop", "abandon"], "ABANDONED"),
        (["fail", "restart"], "STARTING"),
    ],
)
def test_the_awkward_changes_of_an_execution_are_legal(writes, expected):
    assert status(instance_after(*writes).pk) == expected


@pytest.mark.parametrize("illegal", [Status.STARTING, Status.STARTED, Status.STOPPING])
def test_a_step_cannot_end_with_a_running_status(illegal):
    step = open_step(instance_after("start"))
    before = every_row()
    with pytest.raises(IllegalStatusChange, match=f"A step execution cannot go from STARTED to {illegal}"):
        steps.close(step, illegal, "", rolled_back=True)
    with pytest.raises(IllegalStatusChange):
        partitions.end(step, illegal)
    assert every_row() == before


def test_a_step_that_has_ended_keeps_its_status():
    summary = instance_after("start")
    completed = open_step(summary, "completed")
    failed = open_step(summary, "failed")
    steps.complete(completed, "COMPLETED")
    steps.close(failed, Status.FAILED, "no", rolled_back=True)
    before = every_row()

    assert not steps.close(completed, Status.FAILED, "too late", rolled_back=True)
    steps.give_up(summary.pk, ["completed"])
    steps.complete(failed, "COMPLETED")
    partitions.mark_started(failed)
    assert every_row() == before

    steps.give_up(summary.pk, ["completed", "failed"])
    assert dict(StepExecution.objects.values_list("pk", "status")) == {completed: "COMPLETED", failed: "ABANDONED"}


def test_completing_a_step_takes_one_query():
    step = open_step(instance_after("start"))
    with CaptureQueriesContext(connection) as queries:
        steps.complete(step, "COMPLETED")
    assert len(queries) == 1
