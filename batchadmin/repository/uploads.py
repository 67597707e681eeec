"""The files that were uploaded to this site."""

from batchadmin import db
from batchadmin.repository.models import Upload


@db.writing()
def add(copy: str) -> None:
    Upload.objects.bulk_create([Upload(copy=copy)], ignore_conflicts=True)


def all_copies() -> list[str]:
    return list(Upload.objects.order_by("pk").values_list("pk", flat=True))


@db.writing(patient=True)
def forget(copy: str) -> None:
    Upload.objects.filter(pk=copy).delete()
