"""Keeps a draft unreadable in a database whose own tables encrypt some values.

The standard library has no cipher, so SHAKE-256 of a key and a random nonce is the keystream, and an HMAC follows.
"""

import hashlib
import hmac
import secrets

from django.apps import apps
from django.conf import settings
from django.utils.crypto import salted_hmac

from batchadmin.errors import BatchError
from batchadmin.items.values.custom_fields import hides_values
from batchadmin.items.values.model_fields import storable_fields

_NONCE_SIZE = 16
_TAG_SIZE = 32


def is_needed() -> bool:
    """Any model counts, because a reader or a processor can fetch values from any table."""
    models = [model for model in apps.get_models() if model._meta.app_label != "batchadmin"]
    return any(hides_values(field) for model in models for field in storable_fields(model))


def encrypt(data: bytes) -> bytes:
    nonce = secrets.token_bytes(_NONCE_SIZE)
    body = nonce + _xor(data, nonce, settings.SECRET_KEY)
    return _tag(body, settings.SECRET_KEY) + body


def decrypt(data: bytes) -> bytes:
    tag = data[:_TAG_SIZE]
    body = data[_TAG_SIZE:]
    for secret in [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]:
        if hmac.compare_digest(tag, _tag(body, secret)):
            return _xor(body[_NONCE_SIZE:], body[:_NONCE_SIZE], secret)
    raise BatchError(
        "The export's draft was encrypted under another SECRET_KEY, or is damaged; "
        "add the earlier key to SECRET_KEY_FALLBACKS, and restart."
    )


def _xor(data: bytes, nonce: bytes, secret: str | bytes) -> bytes:
    key = salted_hmac("batchadmin.draft.key", nonce, secret, algorithm="sha256").digest()
    keystream = hashlib.shake_256(key).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(keystream)).to_bytes(len(data))


def _tag(body: bytes, secret: str | bytes) -> bytes:
    return salted_hmac("batchadmin.draft.tag", body, secret, algorithm="sha256").digest()
