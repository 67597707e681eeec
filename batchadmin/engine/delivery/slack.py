"""The body for one of Slack's incoming webhooks. Users' text goes only where Slack applies no formatting."""

from html import escape
from typing import Any

from batchadmin.engine.delivery.message import Message
from batchadmin.text import printable

# Slack allows a section 3,000 characters. However it counts them, they are no more than the bytes.
_MOST_BYTES = 3000
_CUT = "..."


def slack_body(message: Message) -> dict[str, Any]:
    blocks = [_plain_section(text) for text in (message.headline, printable(message.text)) if text.strip()]
    if message.url.startswith(("http://", "https://")):
        link = f"<{_escaped(message.url)}|Open in the console>"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}})
    # Notifications show `text`, and the channel shows `blocks`.
    return {"text": _escaped(message.headline), "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


def _plain_section(text: str) -> dict[str, Any]:
    return {"type": "section", "text": {"type": "plain_text", "text": _escaped(text), "emoji": False}}


def _escaped(text: str) -> str:
    """Slack reads mentions and links between < and >. Long text is cut, but never within an escape."""
    kept = []
    room = _MOST_BYTES - len(_CUT)
    for character in text:
        piece = escape(character, quote=False)
        room -= len(piece.encode())
        if room < 0:
            kept.append(_CUT)
            break
        kept.append(piece)
    return "".join(kept)
