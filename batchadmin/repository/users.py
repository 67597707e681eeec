"""The project's users, whatever its user model."""

from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist


def user_named(username: str) -> Any:
    users: Any = get_user_model()._default_manager
    try:
        return users.get_by_natural_key(username)
    except ObjectDoesNotExist:
        return None
