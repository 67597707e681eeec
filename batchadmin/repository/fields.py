from datetime import UTC, datetime
from typing import Any

from django.db import models


class UtcTimestampField(models.DateTimeField):
    """Spring Batch's timestamps have no zone. Ours hold UTC, and are read back aware."""

    def db_type(self, connection: Any) -> str:
        return "timestamp"

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        if not prepared:
            value = self.get_prep_value(value)
        if isinstance(value, datetime):
            value = value.astimezone(UTC).replace(tzinfo=None)
        return connection.ops.adapt_datetimefield_value(value)

    def from_db_value(self, value: datetime | None, expression: Any, connection: Any) -> datetime | None:
        if value is None:
            return None
        return value.replace(tzinfo=UTC)


class FixedCharField(models.CharField):
    def db_type(self, connection: Any) -> str:
        return f"char({self.max_length})"
