"""The job context of an execution.

A REPEATABLE READ transaction cannot update a row that another has updated since it began. So at that level the
branches of a Split leave the context's row alone, and each step stores the whole context as a numbered version.
The highest number counts, and is moved to the context's row when the execution ends.
"""

from django.db.models import Max, Subquery

from batchadmin.repository.models import JobContextVersion, JobExecutionContext


def latest(execution_id: int) -> JobExecutionContext:
    versions = JobContextVersion.objects.filter(execution=execution_id).order_by("-number")
    stored = JobExecutionContext.objects.annotate(newer=Subquery(versions.values("text")[:1])).get(pk=execution_id)
    if stored.newer is None:
        return stored
    return JobExecutionContext(job_execution_id=execution_id, **JobExecutionContext.columns(stored.newer))


def save(execution_id: int, text: str) -> None:
    JobExecutionContext.objects.filter(pk=execution_id).update(**JobExecutionContext.columns(text))


def lock(execution_id: int) -> None:
    """Makes steps take turns to add a version."""
    JobExecutionContext.objects.select_for_update(no_key=True).only("pk").get(pk=execution_id)


def last_version_number(execution_id: int) -> int:
    return JobContextVersion.objects.filter(execution=execution_id).aggregate(last=Max("number"))["last"] or 0


def save_version(execution_id: int, step_id: int, number: int, text: str) -> None:
    JobContextVersion.objects.bulk_create(
        [JobContextVersion(step_id=step_id, execution_id=execution_id, number=number, text=text)],
        update_conflicts=True,
        unique_fields=["step"],
        update_fields=["number", "text"],
    )


def keep_last_version(execution_id: int) -> None:
    """Call it in the transaction that ends the execution."""
    versions = JobContextVersion.objects.filter(execution=execution_id)
    if last := versions.order_by("number").last():
        save(execution_id, last.text)
        versions.delete()
