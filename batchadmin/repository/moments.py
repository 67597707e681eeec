from datetime import datetime

from django.conf import settings
from django.utils import timezone


def as_stored(moment: datetime) -> datetime:
    """A project without USE_TZ stores local times."""
    return moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())
