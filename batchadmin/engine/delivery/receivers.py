"""Each receiver of the `incident` signal is a channel, so that only one that failed is called again."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync

from batchadmin import signals
from batchadmin.definition.job import Job
from batchadmin.engine.delivery.channel import Channel, NotSent
from batchadmin.engine.delivery.message import Message

_PREFIX = "receiver "

logger = logging.getLogger("batchadmin")


class Receiver(Channel):
    def __init__(self, name: str, function: Callable[..., Any], job: Job | None) -> None:
        self.key = self.name = _PREFIX + name
        self._function = function
        self._job = job

    def send(self, message: Message) -> None:
        try:
            self._function(
                signal=signals.incident,
                sender=self._job,
                kind=message.kind,
                instance_id=message.instance_id,
                subject=message.subject,
                message=message.text,
                url=message.url,
                team=message.team,
            )
        except Exception as error:
            logger.exception("The %s failed.", self.name)
            # Its text may quote an address or a key that the receiver uses.
            raise NotSent(f"It raised {type(error).__name__}. The log has the traceback.") from error


def is_receiver(key: str) -> bool:
    return key.startswith(_PREFIX)


def receivers_for(job: Job | None) -> list[Receiver]:
    # Django has no public way to call only some of a signal's receivers.
    signal: Any = signals.incident
    plain, asynchronous = signal._live_receivers(job)
    named = [(_name_of(each), each) for each in plain]
    named += [(_name_of(each), async_to_sync(each)) for each in asynchronous]
    seen: Counter[str] = Counter()
    found = []
    for name, function in named:
        seen[name] += 1
        unique_name = name if seen[name] == 1 else f"{name} ({seen[name]})"
        found.append(Receiver(unique_name, function, job))
    return found


def _name_of(function: Any) -> str:
    """The same in every process, since `batch monitor` must find the receiver again."""
    if isinstance(function, partial):
        return _name_of(function.func)
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}.{named.__qualname__}"
