"""The files that steps have published or attached."""

from collections.abc import Collection, Iterable

from django.db.models import QuerySet

from batchadmin.repository.models import Output


def save(outputs: Iterable[Output]) -> None:
    """In the transaction of the work that made them. Each replaces the file that its step gave that name before."""
    Output.objects.bulk_create(
        outputs,
        update_conflicts=True,
        unique_fields=["instance", "step_name", "name"],
        update_fields=["location", "size", "sha256", "at"],
    )


def of_instances(instance_ids: Collection[int]) -> QuerySet[Output]:
    return Output.objects.filter(instance__in=instance_ids).order_by("instance", "pk")
