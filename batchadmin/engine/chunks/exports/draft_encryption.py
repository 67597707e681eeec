"""Keeps a draft unreadable in a database whose own tables encrypt some values."""

import secrets
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from django.apps import apps
from django.conf import settings
from django.utils.crypto import salted_hmac

from batchadmin.errors import BatchError
from batchadmin.items.values.custom_fields import hides_values
from batchadmin.items.values.model_fields import storable_fields

_NONCE_SIZE = 12


def is_needed() -> bool:
    """Any model counts, because a reader or a processor can fetch values from any table."""
    models = [model for model in apps.get_models() if model._meta.app_label != "batchadmin"]
    return any(hides_values(field) for model in models for field in storable_fields(model))


def encrypt(data: bytes) -> bytes:
    nonce = secrets.token_bytes(_NONCE_SIZE)
    return nonce + _cipher(settings.SECRET_KEY).encrypt(nonce, data, None)


def decrypt(data: bytes) -> bytes:
    for secret in [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]:
        with suppress(InvalidTag, ValueError):  # the second if it is too short to have a nonce
            return _cipher(secret).decrypt(data[:_NONCE_SIZE], data[_NONCE_SIZE:], None)
    raise BatchError(
        "The export's draft was encrypted under another SECRET_KEY, or is damaged; "
        "add the earlier key to SECRET_KEY_FALLBACKS, and restart."
    )


def _cipher(secret: str | bytes) -> AESGCM:
    return AESGCM(salted_hmac("batchadmin.draft.key", "", secret, algorithm="sha256").digest())
