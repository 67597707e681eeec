"""Why the engines may disagree. docs/coming-from-spring-batch.md gives each of these to the user."""

from enum import Enum


class Why(Enum):
    KEEPS_OPTIONS = "A restart keeps the last attempt's options."
    EXACT_REFUSALS = "A refusal names the state that the instance is really in."
    CONTEXTS_ROLL_BACK = "Contexts commit and roll back with the work."
    TASK_COMMITS_ITS_END = "A task's transaction also completes its step, so a stop cannot make it run twice."

    SEQUENCE_FOLLOWS_STATUS = "A completed step goes on to the next, whatever its exit code."
    FAILURE_IS_NEVER_MASKED = "Neither a custom exit code nor a catch-all hides a failure."
    GIVING_UP_IS_EXPLICIT = "A failed step resumes on restart, unless GiveUp makes it ABANDONED."
    STOPS_ONCE = "A Stop transition stops an instance once."
    DECISION_IS_A_STEP = "A decision has a step row, which keeps its answer for the restart."
    SPLIT_IS_A_STEP = "A split has a step row, and is skipped whole once that has completed."

    ONLY_FORWARDED = "A child gets only the parameters that are forwarded, and its options afresh."
    OWN_CHILD_IS_ACCEPTED = "A child that this step launched is accepted if it has completed meanwhile."
    CHILD_IS_CHECKED_FIRST = "A restart that its child would refuse is refused before it begins."
    STOP_REACHES_CHILDREN = "A stop travels both ways."

    COMMITTED_COUNTS = "Counts are of committed work only."
    SKIP_LIMIT_SPANS_INSTANCE = "The skip limit does not begin again on restart."
    ONE_TRANSACTION_PER_CHUNK = "A bad record is found by halving, with savepoints, inside its chunk's transaction."
    READER_RETRY_KEEPS_PROGRESS = "What was read before a retried error commits as a short chunk."

    # Where the two versions differ from each other.
    FIVE_RERUNS_WITHOUT_IDENTITY = "5 launches a completed instance again if it has no identifying parameters."
    FIVE_ASKS_RESTARTABLE_FIRST = "5 asks whether the job is restartable before it asks whether it is complete."
    FIVE_COMMITS_AN_EMPTY_CHUNK = "5 counts the transaction that only finds the end of input."
    FIVE_ROLLS_BACK_MORE = "5 rolls back to skip a processed item, and once more before a tolerant step fails."
    FIVE_REFILLS_A_CHUNK = "5 reads another item in place of an unreadable one."
    FIVE_NEVER_RETRIES_A_READ = "5 does not retry a reader."
    SIX_RETRIES_IN_PLACE = "6 retries inside the same transaction, which keeps what the failed tries wrote."
    SIX_STARTS_THE_NEXT_STEP = "6 makes a row for the step that follows a stopped JobStep."
