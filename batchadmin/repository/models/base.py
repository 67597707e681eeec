from typing import ClassVar, Self, TypeVar

from django.db import DEFAULT_DB_ALIAS, models

_Model = TypeVar("_Model", bound=models.Model)


class PrimaryManager(models.Manager[_Model]):
    """Ignores database routers: a checkpoint read from a lagging replica would repeat work."""

    def get_queryset(self) -> models.QuerySet[_Model]:
        return super().get_queryset().using(DEFAULT_DB_ALIAS)


class RepositoryModel(models.Model):
    objects: ClassVar[PrimaryManager[Self]] = PrimaryManager()

    class Meta:
        abstract = True
        base_manager_name = "objects"
        default_permissions = ("view",)
