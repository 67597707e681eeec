"""What mail, a webhook and a signal receiver have in common."""

from abc import ABC, abstractmethod

from batchadmin.engine.delivery.message import Message

SECONDS_FOR_A_TRY = 15.0


class NotSent(Exception):
    """Its text is stored, logged and shown, so it must hold no secret."""


class Channel(ABC):
    key: str  # stored with each delivery; its first word is "mail", "webhook" or "receiver"
    name: str  # for people

    @abstractmethod
    def send(self, message: Message) -> None:
        """Raises NotSent if it fails."""


def medium_of(key: str) -> str:
    return key.partition(" ")[0]
