from tests.spring.language import ONCE, RAISE, RETRYABLE, TWICE, Differs, Scenario, at, bad, fails_once, job, load
from tests.spring.scenarios.reasons import Why

SCENARIOS = {
    "last_chunk_is_short": Scenario(
        job(load()), ONCE, "job 1.1 COMPLETED: load (read=12 write=12 commit=3)", "written 1-12"
    ),
    "last_chunk_is_full": Scenario(
        job(load(count=10)),
        ONCE,
        Differs(
            Why.FIVE_COMMITS_AN_EMPTY_CHUNK,
            ours="job 1.1 COMPLETED: load (read=10 write=10 commit=2)",
            five="job 1.1 COMPLETED: load (read=10 write=10 commit=3)",
        ),
        "written 1-10",
    ),
    "no_input": Scenario(
        job(load(count=0)),
        ONCE,
        # A bare name stands for one commit, and empty brackets for none.
        Differs(Why.FIVE_COMMITS_AN_EMPTY_CHUNK, ours="job 1.1 COMPLETED: load ()", five="job 1.1 COMPLETED: load"),
    ),
    "filter": Scenario(
        job(load(filtered=[2, 6, 7, 8, 9, 10])),
        ONCE,
        "job 1.1 COMPLETED: load (read=12 filter=6 write=6 commit=3)",
        "written 1 3-5 11-12",
    ),
    "reader_fails": Scenario(
        job(load(at("read", 8, RAISE))),
        TWICE,
        Differs(
            Why.COMMITTED_COUNTS,
            ours="job 1.1 FAILED: load FAILED (read=5 write=5 commit=1 rollback=1)",
            spring="job 1.1 FAILED: load FAILED (read=7 write=5 commit=1 rollback=1)",
        ),
        "job 1.2 COMPLETED: load (read=7 write=7 commit=2)",
        "written 1-12",
    ),
    "processor_fails": Scenario(
        job(load(at("process", 7, RAISE))),
        TWICE,
        Differs(
            Why.COMMITTED_COUNTS,
            ours="job 1.1 FAILED: load FAILED (read=5 write=5 commit=1 rollback=1)",
            spring="job 1.1 FAILED: load FAILED (read=10 write=5 commit=1 rollback=1)",
        ),
        "job 1.2 COMPLETED: load (read=7 write=7 commit=2)",
        "written 1-12",
    ),
    "writer_fails": Scenario(
        job(load(at("write", 7, RAISE))),
        TWICE,
        Differs(
            Why.COMMITTED_COUNTS,
            ours="job 1.1 FAILED: load FAILED (read=5 write=5 commit=1 rollback=1)",
            spring="job 1.1 FAILED: load FAILED (read=10 write=5 commit=1 rollback=1)",
        ),
        "job 1.2 COMPLETED: load (read=7 write=7 commit=2)",
        "written 1-12",
    ),
    "rerun_reads_from_the_beginning": Scenario(
        job(load(count=3, rerun=True), fails_once("b")),
        TWICE,
        "job 1.1 FAILED: load (read=3 write=3 commit=1), b FAILED",
        "job 1.2 COMPLETED: load (read=3 write=3 commit=1), b",
        "written 1 1-2 2-3 3",
    ),
    "skip_in_reader": Scenario(
        job(load(bad("read", 3), skip_limit=1)),
        ONCE,
        "job 1.1 COMPLETED: load (read=11 write=11 read_skip=1 commit=3)",
        "written 1-2 4-12",
    ),
    "skip_in_processor": Scenario(
        job(load(bad("process", 3), skip_limit=1)),
        ONCE,
        Differs(
            Why.FIVE_ROLLS_BACK_MORE,
            ours="job 1.1 COMPLETED: load (read=12 write=11 process_skip=1 commit=3)",
            five="job 1.1 COMPLETED: load (read=12 write=11 process_skip=1 commit=3 rollback=1)",
        ),
        "written 1-2 4-12",
    ),
    "skip_in_writer": Scenario(
        job(load(bad("write", 3), skip_limit=1)),
        ONCE,
        Differs(
            Why.ONE_TRANSACTION_PER_CHUNK,
            ours="job 1.1 COMPLETED: load (read=12 write=11 write_skip=1 commit=3 rollback=3)",
            five="job 1.1 COMPLETED: load (read=12 write=11 write_skip=1 commit=6 rollback=2)",
            six="job 1.1 COMPLETED: load (read=12 write=11 write_skip=1 commit=3 rollback=2)",
        ),
        "written 1-2 4-12",
    ),
    "other_errors_are_not_skipped": Scenario(
        job(load(at("process", 7, RAISE), skip_limit=1)),
        ONCE,
        Differs(
            Why.COMMITTED_COUNTS,
            Why.FIVE_ROLLS_BACK_MORE,
            ours="job 1.1 FAILED: load FAILED (read=5 write=5 commit=1 rollback=1)",
            five="job 1.1 FAILED: load FAILED (read=10 write=5 commit=1 rollback=2)",
            six="job 1.1 FAILED: load FAILED (read=10 write=5 commit=1 rollback=1)",
        ),
        "written 1-5",
    ),
    "one_skip_limit_for_all_phases": Scenario(
        job(load(bad("read", 2), bad("process", 8), skip_limit=1)),
        ONCE,
        Differs(
            Why.COMMITTED_COUNTS,
            Why.FIVE_ROLLS_BACK_MORE,
            Why.FIVE_REFILLS_A_CHUNK,
            ours=[
                "job 1.1 FAILED: load FAILED (read=4 write=4 read_skip=1 commit=1 rollback=1)",
                "because SkipLimitExceeded",
                "written 1 3-5",
            ],
            five=[
                "job 1.1 FAILED: load FAILED (read=10 write=5 read_skip=1 commit=1 rollback=2)",
                "because SkipLimitExceeded",
                "written 1 3-6",
            ],
            six=[
                "job 1.1 FAILED: load FAILED (read=9 write=4 read_skip=1 commit=1 rollback=1)",
                "because SkipLimitExceeded",
                "written 1 3-5",
            ],
        ),
    ),
    "skip_limit_on_restart": Scenario(
        job(load(bad("process", 2), bad("process", 7), skip_limit=1)),
        TWICE,
        Differs(
            Why.SKIP_LIMIT_SPANS_INSTANCE,
            Why.COMMITTED_COUNTS,
            Why.FIVE_ROLLS_BACK_MORE,
            ours=[
                "job 1.1 FAILED: load FAILED (read=5 write=4 process_skip=1 commit=1 rollback=1)",
                "because SkipLimitExceeded",
                "job 1.2 FAILED: load FAILED",
                "because SkipLimitExceeded",
                "written 1 3-5",
            ],
            five=[
                "job 1.1 FAILED: load FAILED (read=10 write=4 process_skip=1 commit=1 rollback=3)",
                "because SkipLimitExceeded",
                "job 1.2 COMPLETED: load (read=7 write=6 process_skip=1 commit=2 rollback=1)",
                "written 1 3-6 8-12",
            ],
            six=[
                "job 1.1 FAILED: load FAILED (read=10 write=4 process_skip=1 commit=1 rollback=1)",
                "because SkipLimitExceeded",
                "job 1.2 COMPLETED: load (read=7 write=6 process_skip=1 commit=2)",
                "written 1 3-6 8-12",
            ],
        ),
    ),
    "skip_limit_within_a_written_chunk": Scenario(
        job(load(bad("write", 2), bad("write", 4), skip_limit=1)),
        TWICE,
        Differs(
            Why.ONE_TRANSACTION_PER_CHUNK,
            Why.SKIP_LIMIT_SPANS_INSTANCE,
            ours=[
                "job 1.1 FAILED: load FAILED",
                "because SkipLimitExceeded",
                "job 1.2 FAILED: load FAILED",
                "because SkipLimitExceeded",
            ],
            five=[
                "job 1.1 FAILED: load FAILED (read=5 write=2 write_skip=1 commit=2 rollback=3)",
                "because SkipLimitExceeded",
                "job 1.2 COMPLETED: load (read=10 write=9 write_skip=1 commit=6 rollback=2)",
                "written 1 3 3 5-12",  # the restart resumes one item too early
            ],
            six=[
                "job 1.1 FAILED: load FAILED (read=5 write=2 write_skip=1 rollback=3)",
                "because SkipLimitExceeded",
                "job 1.2 COMPLETED: load (read=9 write=8 write_skip=1 commit=2 rollback=2)",
                "written 1 3 5-12",
            ],
        ),
    ),
    "retry_in_processor": Scenario(
        job(load(at("process", 7, RETRYABLE, times=2), tries=3)),
        ONCE,
        Differs(
            Why.SIX_RETRIES_IN_PLACE,
            ours="job 1.1 COMPLETED: load (read=12 write=12 commit=3 rollback=2)",
            six="job 1.1 COMPLETED: load (read=12 write=12 commit=3)",
        ),
        "written 1-12",
    ),
    "retry_in_writer": Scenario(
        job(load(at("write", 7, RETRYABLE, times=2), tries=3)),
        ONCE,
        Differs(
            Why.SIX_RETRIES_IN_PLACE,
            ours=["job 1.1 COMPLETED: load (read=12 write=12 commit=3 rollback=2)", "written 1-12"],
            six=["job 1.1 COMPLETED: load (read=12 write=12 commit=3)", "written 1-6 6 6-12"],
        ),
    ),
    "retry_in_reader": Scenario(
        job(load(at("read", 8, RETRYABLE), tries=3)),
        ONCE,
        Differs(
            Why.READER_RETRY_KEEPS_PROGRESS,
            Why.FIVE_NEVER_RETRIES_A_READ,
            Why.SIX_RETRIES_IN_PLACE,
            ours=["job 1.1 COMPLETED: load (read=12 write=12 commit=4 rollback=1)", "written 1-12"],
            five=["job 1.1 FAILED: load FAILED (read=7 write=5 commit=1 rollback=1)", "written 1-5"],
            six=["job 1.1 COMPLETED: load (read=12 write=12 commit=3)", "written 1-12"],
        ),
    ),
    "retries_run_out_and_restart_afresh": Scenario(
        job(load(at("process", 7, RETRYABLE, times=3), tries=2)),
        TWICE,
        Differs(
            Why.COMMITTED_COUNTS,
            Why.FIVE_ROLLS_BACK_MORE,
            Why.SIX_RETRIES_IN_PLACE,
            ours=[
                "job 1.1 FAILED: load FAILED (read=5 write=5 commit=1 rollback=2)",
                "job 1.2 COMPLETED: load (read=7 write=7 commit=2 rollback=1)",
            ],
            five=[
                "job 1.1 FAILED: load FAILED (read=10 write=5 commit=1 rollback=3)",
                "job 1.2 COMPLETED: load (read=7 write=7 commit=2 rollback=1)",
            ],
            six=[
                "job 1.1 FAILED: load FAILED (read=10 write=5 commit=1 rollback=1)",
                "job 1.2 COMPLETED: load (read=7 write=7 commit=2)",
            ],
        ),
        "written 1-12",
    ),
    "other_errors_are_not_retried": Scenario(
        job(load(at("write", 7, RAISE), tries=3)),
        ONCE,
        Differs(
            Why.COMMITTED_COUNTS,
            Why.FIVE_ROLLS_BACK_MORE,
            ours="job 1.1 FAILED: load FAILED (read=5 write=5 commit=1 rollback=1)",
            five="job 1.1 FAILED: load FAILED (read=10 write=5 commit=1 rollback=2)",
            six="job 1.1 FAILED: load FAILED (read=10 write=5 commit=1 rollback=1)",
        ),
        "written 1-5",
    ),
}
