"""Recognises a retry of a request by its Idempotency-Key."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from django.db import IntegrityError, OperationalError

from batchadmin import db
from batchadmin.errors import IdempotencyKeyReused
from batchadmin.repository.models import KeyedRequest
from batchadmin.text import quoted, storable
from batchadmin.ways_forward import ByHand


@dataclass(frozen=True)
class RequestKey:
    actor: str
    key: str
    sha256: str  # of what the request asks for


def find(key: RequestKey) -> KeyedRequest | None:
    """Refuses if the key came with another request."""
    found = KeyedRequest.objects.filter(actor=key.actor, key=key.key).first()
    if found and found.sha256 != key.sha256:
        raise IdempotencyKeyReused(
            f"The Idempotency-Key {quoted(key.key)} has been used for another request.",
            [ByHand("give each new request a new key")],
        )
    return found


def add_launch(key: RequestKey, instance_id: int) -> None:
    """In the transaction that creates the instance. Raises IntegrityError if the key is stored already."""
    KeyedRequest.objects.create(instance_id=instance_id, **asdict(key))


def begin_operation(key: RequestKey, instance_id: int | None = None, attempt: int | None = None) -> KeyedRequest:
    """Ties the key to an attempt before anything is done. A retry gets the first request's row, with its attempt."""
    if earlier := find(key):
        return earlier
    with suppress(IntegrityError), db.writing():
        return KeyedRequest.objects.create(instance_id=instance_id, attempt=attempt, **asdict(key))
    winner = find(key)
    assert winner
    return winner


def end_operation(request: KeyedRequest, outcome: str, follow_up_refusal: dict[str, Any] | None) -> None:
    """If this is lost, a retry is judged by its attempt. On SQLite, the run that has just begun may hold the lock."""
    with suppress(OperationalError), db.writing():
        KeyedRequest.objects.filter(pk=request.pk, outcome="").update(
            outcome=storable(outcome), follow_up_refusal=follow_up_refusal
        )
