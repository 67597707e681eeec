import pytest
from django import forms

from batchadmin import (
    AGAIN,
    ChunkStep,
    Decision,
    End,
    Fail,
    FlowStep,
    GiveUp,
    Job,
    JobNotRestartable,
    JobStep,
    Stop,
    TaskStep,
    launch,
    operations,
)
from batchadmin.console.headlines import headline
from batchadmin.definition import registry
from batchadmin.definition.transitions import specificity
from batchadmin.queries import instance_detail
from tests.support import (
    TEN,
    TESTER,
    Faulty,
    entries,
    fails_at,
    make_job,
    reader_of,
    started,
    statuses,
    task,
    write_entries,
)

pytestmark = pytest.mark.django_db(transaction=True)


def load(**arguments):
    return ChunkStep("load", reader=reader_of(TEN), writer=fails_at(5), chunk_size=3, **arguments)


def plan_of(result):
    return {step.name: step.description for step in instance_detail(result.instance).restart_plan}


def test_patterns_are_tried_in_spring_batchs_order():
    ordered = ["FAILED", "FAILE?", "*SKIP*", "COMPLETED*", "C*", "*"]
    assert sorted(set(ordered), key=specificity) == ordered


@pytest.mark.parametrize(
    ("code", "path"),
    [
        ("LATE", ["exact", "middle", "last"]),
        ("LAZE", ["one_letter", "last"]),
        ("LATER", ["last"]),
        ("[L]", ["literal", "middle", "last"]),
        ("late", ["middle", "last"]),
    ],
)
def test_the_most_specific_transition_is_taken_and_no_match_goes_on(code, path):
    on = {"L*": "last", "LA?E": [task("one_letter"), "last"], "LATE": task("exact"), "[L]": task("literal")}
    result = launch(make_job(task("first", code, on=on), task("middle"), task("last")))
    assert (result.status, result.steps[0].exit_code, started(result)[1:]) == ("COMPLETED", code, path)


def test_end_completes_the_job_with_its_code():
    result = launch(make_job(task("first", "EMPTY", on={"EMPTY": End("NOTHING TO DO")}), task("second")))
    assert (result.status, result.exit_code, started(result)) == ("COMPLETED", "NOTHING TO DO", ["first"])


def test_fail_fails_the_job_and_the_plan_says_it_will_again():
    job = make_job(task("check", "ODD", on={"ODD": Fail("The totals differ.")}), task("post"))
    result = launch(job)
    assert (result.error.type, result.error.message) == ("FlowFailed", "The totals differ. (Step check ended ODD.)")
    assert plan_of(result) == {
        "check": "skip: already completed; its exit code, ODD, fails the job again",
        "post": "not reached",
    }
    assert (launch(job).status, started(launch(job))) == ("FAILED", [])


@pytest.mark.parametrize("code", ["FAILED", "STOPPED", "", None, "a\0"])
def test_an_exit_code_cannot_pass_for_a_status(code):
    assert "cannot be an exit code" in launch(make_job(task("work", code))).error.message


def test_an_exit_code_set_in_an_early_chunk_survives_a_restart():
    def process(number, run):
        if number == 2:
            run.exit_code = "SAW TWO"
        return number

    job = make_job(load(processor=process))
    assert [launch(job).exit_code for _ in range(2)] == ["FAILED", "SAW TWO"]


def test_stop_happens_once_and_the_restart_resumes_where_it_says():
    on = {"BIG": Stop(resume_at="post")}
    job = make_job(task("check", "BIG", on=on, allow_start_if_complete=True), task("auto_approve"), task("post"))
    first = launch(job)
    assert "flow stops at step check, on BIG" in headline(instance_detail(first.instance))
    second = launch(job)
    assert (first.status, statuses(first)) == ("STOPPED", {"check": "COMPLETED"})
    assert (second.status, started(second)) == ("COMPLETED", ["check", "post"])


def test_a_handler_runs_the_job_fails_and_the_failed_step_resumes():
    job = make_job(load(on={"FAILED": task("notify")}), task("export"))
    first = launch(job)
    assert (first.status, first.error.type) == ("FAILED", "RuntimeError")
    assert statuses(first) == {"load": "FAILED", "notify": "COMPLETED"}
    assert (started(launch(job)), entries()) == (["load", "export"], TEN)


def test_a_failing_handler_does_not_hide_the_first_cause():
    result = launch(make_job(load(on={"FAILED": TaskStep("notify", lambda run: 1 / 0)})))
    assert (result.error.type, result.steps[1].error) == ("RuntimeError", "ZeroDivisionError: division by zero")


def test_a_catch_all_does_not_catch_a_failure():
    result = launch(make_job(load(on={"*": task("export")})))
    assert (result.status, started(result)) == ("FAILED", ["load"])


def test_a_step_that_was_given_up_is_never_resumed():
    job = make_job(load(on={"FAILED": GiveUp(task("fallback"))}), TaskStep("export", Faulty()))
    first = launch(job)
    assert statuses(first) == {"load": "ABANDONED", "fallback": "COMPLETED", "export": "FAILED"}
    assert plan_of(first)["load"] == "skip: given up"
    second = launch(job)
    assert (second.status, started(second), entries()) == ("COMPLETED", ["export"], [1, 2, 3])


def test_no_transition_catches_a_start_limit():
    inner = FlowStep(
        "inner",
        [task("always", allow_start_if_complete=True, start_limit=1)],
        allow_start_if_complete=True,
        on={"FAILED": GiveUp()},
    )
    job = make_job(inner, TaskStep("last", Faulty()))
    assert [launch(job).error.type for _ in range(2)] == ["RuntimeError", "StartLimitExceeded"]


def test_a_decision_stands_across_restarts():
    answers = iter("AB")
    job = make_job(Decision("choose", lambda run: next(answers), on={"A": load(), "B": task("other")}))
    first = launch(job)
    assert plan_of(first) == {"choose": "skip: already completed", "load": "resume at record 4", "other": "not reached"}
    assert (started(launch(job)), entries()) == (["load"], TEN)


def test_a_decision_that_failed_the_job_or_matched_nothing_is_asked_again():
    answers = iter(["CLOSED", "OPNE", "OPEN"])
    job = make_job(Decision("period", lambda run: next(answers), on={"OPEN": [], "CLOSED": Fail()}), task("post"))
    assert launch(job).error.type == "FlowFailed"
    assert "'OPNE' matches none of OPEN, CLOSED" in launch(job).error.message
    assert started(launch(job)) == ["period", "post"]


def by_parameter(on):
    return Decision("choose", lambda run: run.params["way"], on=on, allow_start_if_complete=True)


WAY = {"way": forms.CharField()}


@pytest.mark.parametrize("wrap", [lambda step: step, lambda step: FlowStep("inner", step, on={"FAILED": task("page")})])
def test_a_restart_cannot_pass_over_half_done_work(wrap):
    job = make_job(wrap(by_parameter({"A": load(), "B": []})), task("publish"), options=WAY)
    launch(job, way="A")
    around = launch(job, way="B")
    assert "Step load committed work" in around.error.message and "publish" not in started(around)
    assert (started(launch(job, way="A"))[-1], entries()) == ("publish", TEN)


def test_a_restart_cannot_do_committed_work_another_way():
    on = {"A": task("pay_a"), "B": task("pay_b"), "CLOSED": [task("notify"), Fail()], "NEITHER": []}
    job = make_job(by_parameter(on), TaskStep("mail", Faulty()), options=WAY)
    results = [launch(job, way=way) for way in ("CLOSED", "A", "B", "NEITHER")]
    assert [started(result)[1:] for result in results] == [["notify"], ["pay_a", "mail"], [], ["mail"]]
    assert "Step pay_a committed work" in results[2].error.message


def redeployed(*steps):
    registry._jobs.pop("redeployed", None)
    return Job("redeployed", steps=steps)


def test_an_answer_that_no_longer_matches_is_asked_again():
    pay = TaskStep("pay", Faulty())
    launch(redeployed(Decision("size", lambda run: "BIG", on={"BIG": pay})))
    assert started(launch(redeployed(Decision("size", lambda run: "LARGE", on={"LARGE": pay})))) == ["size", "pay"]


def test_a_half_done_step_cannot_become_another_kind_of_step():
    launch(redeployed(load()))
    with pytest.raises(JobNotRestartable, match="another kind of step"):
        launch(redeployed(JobStep("load", make_job(load()))))


def test_a_flow_step_is_reusable_and_shares_the_execution():
    ending = task("check", "SHORT", on={"SHORT": End("CUT SHORT")})
    inner = [task("prepare"), load(), ending, task("never")]
    job = make_job(FlowStep("inner", inner, on={"CUT*": task("mend")}), task("last"))
    first, second = launch(job), launch(job)
    assert statuses(first) == {"inner": "FAILED", "prepare": "COMPLETED", "load": "FAILED"}
    assert (started(second), entries()) == (["inner", "load", "check", "mend", "last"], TEN)
    assert started(launch(make_job(FlowStep("again", inner)))) == ["again", "prepare", "load", "check"]


def test_giving_up_a_flow_step_gives_up_what_is_inside():
    result = launch(make_job(FlowStep("inner", [task("first"), load()], on={"FAILED": GiveUp(End("PARTIAL"))})))
    assert (result.status, result.exit_code) == ("COMPLETED", "PARTIAL")
    assert statuses(result) == {"inner": "ABANDONED", "first": "COMPLETED", "load": "ABANDONED"}


def test_a_task_that_asks_again_commits_each_call_and_can_be_stopped():
    def clean_up(run):
        number = run.context["done"] = run.context.get("done", 0) + 1
        write_entries([number], run)
        if number == 6:
            operations.stop(run.instance_id, TESTER)
        return AGAIN if number < 10 else None

    job = make_job(TaskStep("clean_up", Faulty(clean_up, lambda run: run.context["done"] == 3)))
    results = [launch(job) for _ in range(3)]
    assert [(each.status, each.steps[0].commits) for each in results] == [
        ("FAILED", 2),
        ("STOPPED", 4),
        ("COMPLETED", 4),
    ]
    assert entries() == TEN


def test_the_plan_counts_starts_and_warns_before_the_last(manage):
    job = make_job(task("validate", allow_start_if_complete=True, start_limit=3), TaskStep("load", Faulty(times=9)))
    plans = [launch(job) and manage("runjob", job.name, "--plan")[1] for _ in range(3)]
    assert "validate  1 used, 2 left  run again from the beginning" in plans[0] and "Warning" not in plans[0]
    assert "Warning: validate runs on every attempt, and this is its last start" in plans[1]
    assert "blocked: started 3 times, and its start limit is 3" in plans[2] and "not reached" in plans[2]
