"""`manage.py batch token`."""

from typing import Any

from batchadmin.management.output.text import Report, table
from batchadmin.repository import api_tokens
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import ApiToken
from batchadmin.text import local_time


def token_command(options: dict[str, Any], actor: Actor) -> Report:
    if options["verb"] == "create":
        token, secret = api_tokens.create(options["username"], options["name"], options["expires_in"], actor)
        return {**_as_data(token), "token": secret}, f"{token} is shown only this once:\n{secret}"
    if options["verb"] == "revoke":
        token = api_tokens.revoke(options["id"], actor)
        return _as_data(token), f"{token} is revoked."
    tokens = api_tokens.all_tokens()
    text = table(["id", "user", "name", "state", "expires", "last used"], map(_as_row, tokens))
    return {"tokens": [_as_data(each) for each in tokens]}, text or "No tokens."


def _as_data(token: ApiToken) -> dict[str, Any]:
    fields = ["id", "username", "name", "state", "created_at", "expires_at", "revoked_at", "last_used_at"]
    return {name: getattr(token, name) for name in fields}


def _as_row(token: ApiToken) -> list[str]:
    times = [local_time(each) if each else "never" for each in (token.expires_at, token.last_used_at)]
    return [str(token.pk), token.username, token.name, token.state, *times]
