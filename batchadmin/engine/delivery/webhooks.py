"""Webhooks, as JSON that is signed by the Standard Webhooks scheme, or in Slack's format."""

import hmac
import json
import re
import time
from base64 import b64decode, b64encode
from collections.abc import Mapping
from datetime import UTC
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit

from batchadmin import conf
from batchadmin.engine.delivery.channel import Channel, NotSent
from batchadmin.engine.delivery.message import Message
from batchadmin.engine.delivery.posting import post
from batchadmin.engine.delivery.slack import slack_body

JSON = "json"
SLACK = "slack"
_SECRET_PREFIX = "whsec_"
_FEWEST_KEY_BYTES = 24


class Webhook(Channel):
    """A malformed setting makes a channel that fails, so that it holds up neither a job nor the other channels."""

    def __init__(self, setting: Any, number: int) -> None:
        self._setting: Mapping[str, Any] = setting if isinstance(setting, Mapping) else {}
        self._format = self._setting.get("FORMAT", JSON)
        # Not by its number, which changes when an earlier one is taken out of the list.
        self.key = "webhook " + sha256(ascii([self._format, self._setting.get("URL")]).encode()).hexdigest()[:16]
        self.name = f"Slack webhook {number}" if self._format == SLACK else f"webhook {number}"

    @property
    def url(self) -> str:
        """A secret. It is empty if the setting has no usable one."""
        url = self._setting.get("URL")
        return str(url) if _is_address(url) else ""

    def fix(self) -> str | None:
        """What to do about its setting, if that is malformed. It quotes no value."""
        if not self._setting or not set(self._setting) <= {"URL", "SECRET", "FORMAT"}:
            return "Make it a dict with no other keys than URL, SECRET and FORMAT."
        if not self.url:
            return "Give it a URL that begins with https:// or http://, in ASCII, with no space, user or password."
        if self._format not in (JSON, SLACK):
            return f'Make its FORMAT "{JSON}" or "{SLACK}".'
        if self._format == JSON and len(self._signing_key()) < _FEWEST_KEY_BYTES:
            return f"Give it a SECRET of {_SECRET_PREFIX} and then {_FEWEST_KEY_BYTES} or more random bytes in base64."
        return None

    def send(self, message: Message) -> None:
        if fix := self.fix():
            raise NotSent(f"Its setting is malformed. {fix}")
        headers = {"Content-Type": "application/json", "User-Agent": "batchadmin"}
        if self._format == SLACK:
            body = json.dumps(slack_body(message)).encode()
        else:
            body = json.dumps(_json_body(message)).encode()
            headers |= signature_headers(self._signing_key(), message.id, int(time.time()), body)
        post(self.url, body, headers)

    def _signing_key(self) -> bytes:
        secret = self._setting.get("SECRET")
        if not isinstance(secret, str) or not secret.startswith(_SECRET_PREFIX):
            return b""
        try:
            return b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)
        except ValueError:
            return b""


def signature_headers(key: bytes, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }


def _json_body(message: Message) -> dict[str, Any]:
    return {
        "type": f"batch.{message.kind.replace(' ', '_')}",
        "timestamp": message.at.astimezone(UTC).isoformat(),
        "data": {
            "kind": message.kind,
            "environment": conf.environment_name(),
            "team": message.team,
            "job": message.job_name,
            "instance_id": message.instance_id,
            "subject": message.subject,
            "message": message.text,
            "url": message.url,
            "records": message.counts.get("records"),
            "rejected": message.counts.get("rejected"),
        },
    }


def _is_address(url: Any) -> bool:
    if not isinstance(url, str) or not re.fullmatch(r"https?://[!-~]+", url):
        return False
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        return False
