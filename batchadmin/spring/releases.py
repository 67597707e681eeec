"""Which release of Spring Batch ran an attempt, and what is known to go wrong under some."""

from collections.abc import Sequence
from datetime import datetime

from batchadmin.errors import JobNotRestartable
from batchadmin.repository.models import Status
from batchadmin.spring import contexts
from batchadmin.spring.histories import Attempt, History, Step, job_context, step_contexts
from batchadmin.spring.repositories import Session

# Their ChunkOrientedStep notices no Stop, and saves its reader's place even when the chunk has rolled back.
_WITH_FAULTY_CHUNKS = ("6.0.0", "6.0.1")
# What Spring Batch's own migration to 5 leaves in the rows of version 4.
_TYPES_OF_4 = ("STRING", "LONG", "DOUBLE", "DATE")
_CREATE_TIME_OF_4 = datetime(1970, 1, 1)


def release_of(query: Session, attempt: Attempt) -> str:
    """Empty if it is not recorded. A running job may have it only in the context of its step."""
    of_job = contexts.decode(job_context(query, attempt.id) or "", query.repository.time_zone).entries
    recorded = [entries.get("batch.version", "") for entries in (of_job, *_entries(query, attempt.steps[:1]))]
    return min(filter(None, recorded), default="")


def with_faulty_chunks(query: Session, attempt: Attempt) -> str | None:
    """The attempt's release, if it is one of those."""
    release = release_of(query, attempt)
    return release if release in _WITH_FAULTY_CHUNKS else None


def refuse_if_chunk_is_lost(query: Session, attempt: Attempt) -> None:
    """A step that was recovered has no message. It has lost nothing, since its last chunk saved nothing."""
    failed = [step for step in attempt.failed_steps if step.status == Status.FAILED]
    release = with_faulty_chunks(query, attempt) if failed else None
    if release is None:
        return
    readable = [each for each in _entries(query, failed) if each]
    are_chunk_steps = (each.get("batch.stepType", "").endswith(".ChunkOrientedStep") for each in readable)
    if any(are_chunk_steps) or len(readable) < len(failed):  # one whose context cannot be read may be such a step
        raise JobNotRestartable(
            f"Spring Batch {release} saved its checkpoint after the chunk that failed, so a restart would leave out "
            "that chunk's records. Ask the job's owner to load them, to restart the job, and to upgrade to 6.0.2 or "
            "later."
        )


def refuse_if_migrated(history: History) -> None:
    """Spring Batch 5 cannot read such parameters. If they are mended, it finds another key, and so a new instance."""
    for attempt in history.attempts:
        has_old_types = any(each.type in _TYPES_OF_4 for each in attempt.parameters)
        has_migrated_steps = any(step.lifetime[0] == _CREATE_TIME_OF_4 for step in attempt.steps)
        if has_old_types or (has_migrated_steps and history.has_identity):
            raise JobNotRestartable(
                f"Attempt {attempt.number} ran under Spring Batch 4, and later versions cannot resume an instance with "
                "its parameters. Ask the job's owner to deal with the remaining work, and then abandon this instance."
            )


def _entries(query: Session, steps: Sequence[Step]) -> list[dict[str, str]]:
    texts = step_contexts(query, [step.id for step in steps]).values()
    return [contexts.decode(text, query.repository.time_zone).entries for text in texts if text]
