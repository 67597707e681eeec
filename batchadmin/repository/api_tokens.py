"""The HTTP API's tokens. A token has 256 random bits, so a fast hash protects it as well as a slow one would."""

import secrets
from contextlib import suppress
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any

from django.db import OperationalError
from django.utils import timezone

from batchadmin import db, teams
from batchadmin.errors import InvalidJobParameters, NotAuthenticated
from batchadmin.repository import actions, permitted
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Action, ApiToken
from batchadmin.repository.users import user_named
from batchadmin.text import local_time, quoted, storable

_PREFIX = "batchadmin_"  # so that a secret scanner can know one
_BETWEEN_NOTES_OF_USE = timedelta(hours=1)

_last_tries: dict[str, datetime] = {}  # of this process to note each token's use, whether or not it could


def create(username: str, name: str, lifetime: timedelta | None, actor: Actor) -> tuple[ApiToken, str]:
    """Returns its row, and the token itself, which cannot be had again."""
    user = user_named(storable(username))
    if user is None or not user.is_active:
        raise InvalidJobParameters(f"There is no active user named {quoted(username)}.")
    name = storable(name)
    if len(name) > ApiToken.MAX_NAME_LENGTH:
        raise InvalidJobParameters(f"Keep the token's name to {ApiToken.MAX_NAME_LENGTH} characters.")
    secret = _PREFIX + secrets.token_urlsafe(32)
    expires_at = timezone.now() + lifetime if lifetime else None
    expiry = f"expires at {local_time(expires_at)}" if expires_at else "does not expire"
    with db.writing():
        token = ApiToken.objects.create(
            sha256=_digest(secret), user_pk=str(user.pk), username=user.get_username(), name=name, expires_at=expires_at
        )
        _audit(token, actor, f"It was created, and {expiry}.")
    return token, secret


def all_tokens() -> list[ApiToken]:
    return list(ApiToken.objects.order_by("pk"))


def revoke(token_id: int, actor: Actor) -> ApiToken:
    with db.writing():
        token = ApiToken.objects.select_for_update().filter(pk=token_id).first()
        if token is None:
            raise InvalidJobParameters(f"There is no token {token_id}; `batch token list` shows their ids.")
        if token.revoked_at is None:
            token.revoked_at = timezone.now()
            token.save(update_fields=["revoked_at"])
            _audit(token, actor, "It was revoked.")
    return token


def _audit(token: ApiToken, actor: Actor, outcome: str) -> None:
    """Adds an entry to the audit log of each team whose jobs the token can see."""
    opened = []
    if user := user_named(token.username):
        with teams.acting_for(user):
            opened = [team for team in permitted.all_teams() if teams.may(teams.Right.VIEW, team)]
    for team in opened or _teams_told_of(token) or [teams.NO_TEAM]:
        actions.record(str(token), "token", actor, outcome, token.name, team=team)


def _teams_told_of(token: ApiToken) -> list[str]:
    """The teams whose logs have entries for the token. It is for a user who was deleted, or has lost every role."""
    return sorted(set(Action.objects.filter(name="token", subject=str(token)).values_list("team", flat=True)))


def authenticate(secret: str) -> Any:
    """Returns the token's user."""
    token = ApiToken.objects.filter(sha256=_digest(secret)).first()
    if token is None:
        raise NotAuthenticated("The token is not known.")
    if token.state != "active":
        raise NotAuthenticated(f"The token is {token.state}. Ask an administrator for a new one.")
    user = user_named(token.username)
    if user is None or str(user.pk) != token.user_pk or not user.is_active:
        raise NotAuthenticated("The token's user is inactive, or has been renamed or deleted.")
    _note_use(token)
    return user


def _digest(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()


def _note_use(token: ApiToken) -> None:
    """Stores when the token was used, at most hourly. It gives up quickly, as on SQLite a job may hold the lock."""
    now = timezone.now()
    last = _last_tries.get(token.sha256, token.last_used_at)
    if last is None or last < now - _BETWEEN_NOTES_OF_USE:
        _last_tries[token.sha256] = now
        with suppress(OperationalError), db.brief_lock_wait():
            ApiToken.objects.filter(pk=token.pk).update(last_used_at=now)
