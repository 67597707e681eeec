from tests.spring.language import (
    COMPLETED,
    ONCE,
    RAISE,
    THRICE,
    TWICE,
    Differs,
    Scenario,
    abandon,
    at,
    fails_once,
    job,
    launch,
    load,
    stop,
    task,
)
from tests.spring.scenarios.reasons import Why

SCENARIOS = {
    "steps_run_in_order": Scenario(job(task("a"), task("b")), ONCE, "job 1.1 COMPLETED: a, b"),
    "completed_instance_is_refused": Scenario(
        job(task("a")), TWICE, "job 1.1 COMPLETED: a", "refused JobInstanceAlreadyComplete"
    ),
    "other_identity_is_another_instance": Scenario(
        job(fails_once("a")),
        [launch(), launch(day="tuesday"), launch()],
        "job 1.1 FAILED: a FAILED",
        "job 2.1 COMPLETED: a",
        "job 1.2 COMPLETED: a",
    ),
    "option_does_not_identify": Scenario(
        job(task("a")),
        [launch(note="x"), launch(note="y")],
        "job 1.1 COMPLETED: a",
        "refused JobInstanceAlreadyComplete",
    ),
    "order_of_parameters_does_not_identify": Scenario(
        job(task("a"), identity=["am", "pm"]),
        [launch(day=None, am="1", pm="2"), launch(day=None, pm="2", am="1"), launch(day=None, am="2", pm="1")],
        "job 1.1 COMPLETED: a",
        "refused JobInstanceAlreadyComplete",
        "job 2.1 COMPLETED: a",
    ),
    "no_identity": Scenario(
        job(task("a"), identity=[]),
        [launch(day=None)] * 2,
        "job 1.1 COMPLETED: a",
        Differs(
            Why.FIVE_RERUNS_WITHOUT_IDENTITY,
            ours="refused JobInstanceAlreadyComplete",
            five="job 1.2 COMPLETED/NOOP: no steps",
        ),
    ),
    "missing_parameter": Scenario(
        job(task("a")),
        [launch(day=None), launch(day=None), launch()],
        "refused InvalidJobParameters",
        "refused InvalidJobParameters",
        "job 1.1 COMPLETED: a",
    ),
    "restart_skips_completed_steps": Scenario(
        job(task("a"), fails_once("b"), task("c")),
        THRICE,
        "job 1.1 FAILED: a, b FAILED",
        "job 1.2 COMPLETED: b, c",
        "refused JobInstanceAlreadyComplete",
    ),
    "restart_takes_new_options": Scenario(
        job(fails_once("a", shows="note")),
        [launch(note="x"), launch(note="y")],
        "a saw note=x",
        "job 1.1 FAILED: a FAILED",
        "a saw note=y",
        "job 1.2 COMPLETED: a",
    ),
    "restart_without_options": Scenario(
        job(fails_once("a", shows="note")),
        [launch(note="x"), launch()],
        "a saw note=x",
        "job 1.1 FAILED: a FAILED",
        Differs(Why.KEEPS_OPTIONS, ours="a saw note=x", spring="a saw note=nothing"),
        "job 1.2 COMPLETED: a",
    ),
    "not_restartable": Scenario(
        job(fails_once("a"), restartable=False), TWICE, "job 1.1 FAILED: a FAILED", "refused JobNotRestartable"
    ),
    "not_restartable_and_complete": Scenario(
        job(task("a"), restartable=False),
        TWICE,
        "job 1.1 COMPLETED: a",
        Differs(
            Why.FIVE_ASKS_RESTARTABLE_FIRST, ours="refused JobInstanceAlreadyComplete", five="refused JobNotRestartable"
        ),
    ),
    "start_limit": Scenario(
        job(task("a"), task("b", RAISE, start_limit=2)),
        [launch()] * 4,
        "job 1.1 FAILED: a, b FAILED",
        "job 1.2 FAILED: b FAILED",
        "job 1.3 FAILED: no steps",
        "because StartLimitExceeded",
        "job 1.4 FAILED: no steps",
        "because StartLimitExceeded",
    ),
    "start_limit_spares_a_skipped_step": Scenario(
        job(task("a", start_limit=1), fails_once("b")), TWICE, "job 1.1 FAILED: a, b FAILED", "job 1.2 COMPLETED: b"
    ),
    "start_limit_counts_reruns": Scenario(
        job(task("a", rerun=True, start_limit=2), task("b", RAISE)),
        THRICE,
        "job 1.1 FAILED: a, b FAILED",
        "job 1.2 FAILED: a, b FAILED",
        "job 1.3 FAILED: no steps",
        "because StartLimitExceeded",
    ),
    "start_limit_is_per_instance": Scenario(
        job(fails_once("a", start_limit=1)),
        [launch(), launch(day="tuesday"), launch()],
        "job 1.1 FAILED: a FAILED",
        "job 2.1 COMPLETED: a",
        "job 1.2 FAILED: no steps",
        "because StartLimitExceeded",
    ),
    "rerun_has_an_empty_context": Scenario(
        job(task("a", rerun=True, shows="contexts"), fails_once("b")),
        TWICE,
        "a saw step=0 job=0",
        "job 1.1 FAILED: a, b FAILED",
        "a saw step=0 job=1",
        "job 1.2 COMPLETED: a, b",
    ),
    "job_context_survives_restart": Scenario(
        job(task("a", shows="contexts"), fails_once("b"), task("c", shows="contexts")),
        TWICE,
        "a saw step=0 job=0",
        "job 1.1 FAILED: a, b FAILED",
        "c saw step=0 job=1",
        "job 1.2 COMPLETED: b, c",
    ),
    "context_of_a_failed_task": Scenario(
        job(fails_once("a", shows="contexts")),
        TWICE,
        "a saw step=0 job=0",
        "job 1.1 FAILED: a FAILED",
        Differs(Why.CONTEXTS_ROLL_BACK, ours="a saw step=0 job=0", spring="a saw step=1 job=1"),
        "job 1.2 COMPLETED: a",
    ),
    "running_instance_is_refused": Scenario(
        job(task("a", launch()), task("b")), ONCE, "refused JobExecutionAlreadyRunning", "job 1.1 COMPLETED: a, b"
    ),
    "abandon_failed": Scenario(
        job(task("a"), fails_once("b")),
        [launch(), abandon(), launch()],
        "job 1.1 FAILED: a, b FAILED",
        "job 1.1 ABANDONED/FAILED: a, b FAILED",
        Differs(Why.EXACT_REFUSALS, ours="refused JobInstanceAbandoned", spring="refused JobInstanceAlreadyComplete"),
    ),
    "abandon_twice": Scenario(
        job(fails_once("a")),
        [launch(), abandon(), abandon()],
        "job 1.1 FAILED: a FAILED",
        "job 1.1 ABANDONED/FAILED: a FAILED",
        Differs(Why.EXACT_REFUSALS, ours="refused JobInstanceAbandoned", spring=[]),
    ),
    "abandon_running": Scenario(
        job(task("a", abandon())), ONCE, "refused JobExecutionAlreadyRunning", "job 1.1 COMPLETED: a"
    ),
    "abandon_completed": Scenario(
        job(task("a")),
        [launch(), abandon()],
        "job 1.1 COMPLETED: a",
        Differs(
            Why.EXACT_REFUSALS, ours="refused JobInstanceAlreadyComplete", spring="refused JobExecutionAlreadyRunning"
        ),
    ),
    "abandon_stopped": Scenario(
        job(load(at("process", 7, stop()))),
        [launch(), abandon(), launch()],
        "job 1.1 STOPPED: load STOPPED (read=10 write=10 commit=2)",
        "job 1.1 ABANDONED/STOPPED: load STOPPED (read=10 write=10 commit=2)",
        Differs(Why.EXACT_REFUSALS, ours="refused JobInstanceAbandoned", spring="refused JobInstanceAlreadyComplete"),
        "written 1-10",
    ),
    "stop_in_a_chunk": Scenario(
        job(load(at("process", 7, stop())), task("b")),
        TWICE,
        "job 1.1 STOPPED: load STOPPED (read=10 write=10 commit=2)",
        "job 1.2 COMPLETED: load (read=2 write=2 commit=1), b",
        "written 1-12",
    ),
    "stop_in_a_task": Scenario(
        job(task("a", stop(), COMPLETED), task("b")),
        TWICE,
        Differs(
            Why.TASK_COMMITS_ITS_END,
            ours=["job 1.1 STOPPED: a", "job 1.2 COMPLETED: b"],
            spring=["job 1.1 STOPPED: a STOPPED (commit=1)", "job 1.2 COMPLETED: a, b"],
        ),
    ),
    "stop_failed": Scenario(
        job(fails_once("a")), [launch(), stop()], "job 1.1 FAILED: a FAILED", "refused JobNotRunning"
    ),
}
