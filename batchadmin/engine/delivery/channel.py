"""What mail, a webhook and a signal receiver have in common."""

from abc import ABC, abstractmethod

from batchadmin.engine.delivery.message import Message


class NotSent(Exception):
    """Its text is stored, logged and shown, so it must hold no secret."""


class Channel(ABC):
    key: str  # stored with each delivery
    name: str  # for people

    @abstractmethod
    def send(self, message: Message) -> None:
        """Raises NotSent if it fails."""

    def is_instant(self) -> bool:
        """Whether it cannot hang, and so needs no thread."""
        return False
