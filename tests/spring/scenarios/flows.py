from tests.spring.language import (
    COMPLETED,
    ONCE,
    RAISE,
    TWICE,
    Differs,
    Scenario,
    decision,
    fails_once,
    flow,
    job,
    route,
    split,
    task,
)
from tests.spring.scenarios.reasons import Why

SCENARIOS = {
    "custom_code_in_a_sequence": Scenario(
        job(task("a", "PARTIAL"), task("b", "LATE")),
        ONCE,
        "job 1.1 COMPLETED/LATE: a COMPLETED/PARTIAL, b COMPLETED/LATE",
    ),
    "custom_code_without_a_route": Scenario(
        job(task("a", "PARTIAL", on={"EMPTY": route(then="end", argument="EMPTY")}), task("b")),
        ONCE,
        Differs(
            Why.SEQUENCE_FOLLOWS_STATUS,
            ours="job 1.1 COMPLETED: a COMPLETED/PARTIAL, b",
            spring="job 1.1 FAILED: a COMPLETED/PARTIAL",
        ),
    ),
    "custom_code_then_failure": Scenario(
        job(task("a", RAISE, code_so_far="PARTIAL")),
        ONCE,
        Differs(
            Why.FAILURE_IS_NEVER_MASKED,
            ours="job 1.1 FAILED: a FAILED",
            spring="job 1.1 FAILED/PARTIAL: a FAILED/PARTIAL",
        ),
    ),
    "route_by_exit_code": Scenario(
        job(task("a", "ODD", on={"ODD": route(task("odd")), "EVEN": route(task("even"))}), task("b")),
        ONCE,
        "job 1.1 COMPLETED: a COMPLETED/ODD, odd, b",
    ),
    "most_specific_pattern_wins": Scenario(
        job(
            task(
                "a",
                "COMPLETED WITH SKIPS",
                on={"*": route(task("any")), "C*": route(task("short")), "COMPLETED*": route(task("long"))},
            )
        ),
        ONCE,
        "job 1.1 COMPLETED: a COMPLETED/COMPLETED WITH SKIPS, long",
    ),
    "more_stars_win": Scenario(
        job(task("a", "COMPLETED WITH SKIPS", on={"COMPLETED*": route(task("one")), "*SKIP*": route(task("two"))})),
        ONCE,
        "job 1.1 COMPLETED: a COMPLETED/COMPLETED WITH SKIPS, two",
    ),
    "question_mark_beats_star": Scenario(
        job(task("a", "ODD", on={"OD*": route(task("star")), "O??": route(task("marks"))})),
        ONCE,
        "job 1.1 COMPLETED: a COMPLETED/ODD, marks",
    ),
    "jump": Scenario(
        job(task("a", "EMPTY", on={"EMPTY": route(then="jump", argument="c")}), task("b"), task("c")),
        ONCE,
        "job 1.1 COMPLETED: a COMPLETED/EMPTY, c",
    ),
    "end_early": Scenario(
        job(task("a", "EMPTY", on={"EMPTY": route(then="end", argument="NOTHING TO DO")}), task("b")),
        TWICE,
        "job 1.1 COMPLETED/NOTHING TO DO: a COMPLETED/EMPTY",
        "refused JobInstanceAlreadyComplete",
    ),
    "fail_transition": Scenario(
        job(task("a", "BAD", on={"BAD": route(then="fail")}), task("b")),
        TWICE,
        "job 1.1 FAILED: a COMPLETED/BAD",
        "job 1.2 FAILED: no steps",
    ),
    "fail_transition_after_a_rerun_step": Scenario(
        job(task("a", "BAD", COMPLETED, rerun=True, on={"BAD": route(then="fail")}), task("b")),
        TWICE,
        "job 1.1 FAILED: a COMPLETED/BAD",
        "job 1.2 COMPLETED: a, b",
    ),
    "stop_transition": Scenario(
        job(task("a", on={COMPLETED: route(then="stop", argument="c")}), task("b"), task("c")),
        TWICE,
        "job 1.1 STOPPED: a",
        "job 1.2 COMPLETED: c",
    ),
    "stop_transition_after_a_rerun_step": Scenario(
        job(task("a", rerun=True, on={COMPLETED: route(then="stop", argument="b")}), task("b")),
        TWICE,
        "job 1.1 STOPPED: a",
        Differs(Why.STOPS_ONCE, ours="job 1.2 COMPLETED: a, b", spring="job 1.2 STOPPED: a"),
    ),
    "restart_keeps_its_branch": Scenario(
        job(task("a", "ODD", "EVEN", on={"ODD": route(fails_once("odd")), "EVEN": route(task("even"))})),
        TWICE,
        "job 1.1 FAILED: a COMPLETED/ODD, odd FAILED",
        "job 1.2 COMPLETED: odd",
    ),
    "failure_is_handled": Scenario(
        job(fails_once("a", on={"FAILED": route(task("tidy"), then="fail")}), task("b")),
        TWICE,
        Differs(
            Why.GIVING_UP_IS_EXPLICIT,
            ours=["job 1.1 FAILED: a FAILED, tidy", "job 1.2 COMPLETED: a, b"],
            spring=["job 1.1 FAILED: a ABANDONED/FAILED, tidy", "job 1.2 FAILED: no steps"],
        ),
    ),
    "failure_is_given_up": Scenario(
        job(fails_once("a", on={"FAILED": route(task("instead"))}), fails_once("b")),
        TWICE,
        "job 1.1 FAILED: a ABANDONED/FAILED, instead, b FAILED",
        "job 1.2 COMPLETED: b",
    ),
    "failure_ends_the_job": Scenario(
        job(fails_once("a", on={"FAILED": route(then="end", argument=COMPLETED)}), task("b")),
        TWICE,
        Differs(
            Why.GIVING_UP_IS_EXPLICIT,
            ours="job 1.1 COMPLETED: a ABANDONED/FAILED",
            spring="job 1.1 COMPLETED: a FAILED",
        ),
        "refused JobInstanceAlreadyComplete",
    ),
    "star_and_failure": Scenario(
        job(fails_once("a", on={"*": route()}), task("b")),
        TWICE,
        Differs(
            Why.FAILURE_IS_NEVER_MASKED,
            ours=["job 1.1 FAILED: a FAILED", "job 1.2 COMPLETED: a, b"],
            spring=["job 1.1 COMPLETED: a ABANDONED/FAILED, b", "refused JobInstanceAlreadyComplete"],
        ),
    ),
    "start_limit_is_not_routed": Scenario(
        job(
            task(
                "a", "BAD", rerun=True, start_limit=1, on={"BAD": route(then="fail"), "FAILED": route(task("instead"))}
            )
        ),
        TWICE,
        "job 1.1 FAILED: a COMPLETED/BAD",
        "job 1.2 FAILED: no steps",
        "because StartLimitExceeded",
    ),
    "decision_branches": Scenario(
        job(task("a"), decision("size", "LARGE", on={"LARGE": route(task("large")), "*": route()}), task("b")),
        ONCE,
        Differs(
            Why.DECISION_IS_A_STEP,
            ours="job 1.1 COMPLETED: a, size COMPLETED/LARGE, large, b",
            spring="job 1.1 COMPLETED: a, large, b",
        ),
    ),
    "decision_on_restart": Scenario(
        job(
            task("a"),
            decision("size", "LARGE", "SMALL", on={"LARGE": route(fails_once("large")), "SMALL": route(task("small"))}),
        ),
        TWICE,
        Differs(
            Why.DECISION_IS_A_STEP,
            ours=["job 1.1 FAILED: a, size COMPLETED/LARGE, large FAILED", "job 1.2 COMPLETED: large"],
            spring=["job 1.1 FAILED: a, large FAILED", "job 1.2 COMPLETED: small"],
        ),
    ),
    "decision_raises": Scenario(
        job(task("a"), decision("size", RAISE, "SMALL", on={"SMALL": route(task("small"))})),
        TWICE,
        Differs(
            Why.DECISION_IS_A_STEP,
            ours=["job 1.1 FAILED: a, size FAILED", "job 1.2 COMPLETED: size COMPLETED/SMALL, small"],
            spring=["job 1.1 FAILED: a", "job 1.2 COMPLETED: small"],
        ),
    ),
    "decision_matches_nothing": Scenario(
        job(task("a"), decision("size", "HUGE", on={"SMALL": route(task("small"))})),
        ONCE,
        Differs(Why.DECISION_IS_A_STEP, ours="job 1.1 FAILED: a, size FAILED", spring="job 1.1 FAILED: a"),
    ),
    "flow_step_resumes_inside": Scenario(
        job(flow("inner", task("a"), fails_once("b")), task("c")),
        TWICE,
        "job 1.1 FAILED: inner FAILED (), a, b FAILED",
        "job 1.2 COMPLETED: inner (), b, c",
    ),
    "completed_flow_step_is_skipped_whole": Scenario(
        job(flow("inner", task("a", rerun=True)), fails_once("b")),
        TWICE,
        "job 1.1 FAILED: inner (), a, b FAILED",
        "job 1.2 COMPLETED: b",
    ),
    "split_waits_for_every_branch": Scenario(
        job(split("both", [task("left")], [task("right"), task("right_2")]), task("after")),
        ONCE,
        Differs(
            Why.SPLIT_IS_A_STEP,
            ours="job 1.1 COMPLETED: both (), left, right, right_2, after",
            spring="job 1.1 COMPLETED: left, right, right_2, after",
        ),
    ),
    "split_restarts_the_failed_branch": Scenario(
        job(split("both", [fails_once("left")], [task("right"), task("right_2")]), task("after")),
        TWICE,
        Differs(
            Why.SPLIT_IS_A_STEP,
            ours=[
                "job 1.1 FAILED: both FAILED (), left FAILED, right, right_2",
                "job 1.2 COMPLETED: both (), left, after",
            ],
            spring=["job 1.1 FAILED: left FAILED, right, right_2", "job 1.2 COMPLETED: left, after"],
        ),
    ),
    "rerun_step_in_a_completed_split": Scenario(
        job(split("both", [task("left", rerun=True)], [task("right")]), fails_once("after")),
        TWICE,
        Differs(
            Why.SPLIT_IS_A_STEP,
            ours=["job 1.1 FAILED: both (), left, right, after FAILED", "job 1.2 COMPLETED: after"],
            spring=["job 1.1 FAILED: left, right, after FAILED", "job 1.2 COMPLETED: left, after"],
        ),
    ),
}
