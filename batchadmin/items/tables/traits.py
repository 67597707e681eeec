"""What a model's table does with rows besides storing them."""

from dataclasses import asdict

from django.db import models

from batchadmin import db
from batchadmin.db import table_exists

__all__ = ["TableTraits", "table_exists"]


class TableTraits(db.TableTraits):
    @classmethod
    def of(cls, model: type[models.Model]) -> "TableTraits":
        return cls(**asdict(db.table_traits(model)))
