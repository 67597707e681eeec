"""The releases of Spring Batch 6 whose chunk steps are faulty, and the first in which they are mended."""

import json

import pytest

from batchadmin.spring import contexts
from tests.spring.jvm import SLOW, post
from tests.support import wait_for

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.parametrize(
        ("jvm", "is_faulty"), [("6.0.0", True), ("6.0.1", True), ("6.0.2", False)], indirect=["jvm"]
    ),
]

PAGE = "/spring/java/instances/1/"


def test_a_live_jvm_is_never_recovered_and_stop_says_when_it_will_end(jvm, is_faulty, console):
    process = jvm.start(*SLOW)
    wait_for(lambda: jvm.counted)
    page = console.get(PAGE)
    before = len(jvm.counted)
    wait_for(lambda: len(jvm.counted) > before + 5)
    assert "may be alive" in post(console, 1, "recover", confirmed="on", seen=page.context["history"].activity)

    assert ("Stop after this step" in page.text) == is_faulty
    assert ("when its current step has ended" in post(console, 1, "stop")) == is_faulty
    process.wait(120)
    assert (len(jvm.counted) == 150, jvm.sql("SELECT status FROM batch_job_execution")) == (is_faulty, ["STOPPED"])


def test_a_restart_that_would_leave_out_the_failed_chunk_is_refused(jvm, is_faulty, console):
    launch = ["count", "count=20,java.lang.Long,true"]
    jvm.run(*launch, "bad=7,java.lang.Long,false")
    assert "Account 7 is frozen." in console.get(PAGE).context["row"].error
    refusal = console.get(PAGE).context["restart_refusal"]
    assert ("would leave out that chunk's records" in (refusal or "")) == is_faulty

    assert jvm.run(*launch, "bad=0,java.lang.Long,false") == 0
    assert sorted(set(range(1, 21)) - set(jvm.counted)) == ([6, 7, 8, 9, 10] if is_faulty else [])


def test_a_failed_step_whose_context_cannot_be_read_may_have_lost_a_chunk(jvm, is_faulty, console):
    jvm.run("count", "count=20,java.lang.Long,true", "bad=7,java.lang.Long,false")

    def is_refused(context):
        jvm.sql("UPDATE batch_step_execution_context SET short_context = '', serialized_context = %s", context)
        return "would leave out that chunk's records" in (console.get(PAGE).context["restart_refusal"] or "")

    tasklet = {"batch.stepType": "org.springframework.batch.core.step.tasklet.TaskletStep"}
    assert not is_refused(json.dumps(tasklet))
    too_long = json.dumps(tasklet | {"ids": "1" * contexts.MAX_LENGTH})
    assert [is_refused(context) for context in (too_long, "damaged", None)] == [is_faulty] * 3
