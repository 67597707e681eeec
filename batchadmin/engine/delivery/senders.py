"""One thread for each channel that has tries to make, so that nothing waits for a slow one."""

import atexit
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from django.db import connections

from batchadmin.db import connecting
from batchadmin.engine.delivery.channel import NotSent
from batchadmin.repository import alerts
from batchadmin.repository.models import Delivery

# Together they are under a minute, so that `batch monitor` ends before the next one starts.
_SECONDS_IN_A_QUEUE = 30
_SECONDS_FOR_AN_ANSWER = 20.0
_POLL_SECONDS = 0.01

logger = logging.getLogger("batchadmin")


@dataclass(frozen=True)
class _Try:
    delivery: Delivery
    send: Callable[[], None]
    queued_at: float = field(default_factory=time.monotonic)


def make_try(delivery: Delivery, send: Callable[[], None]) -> None:
    if not alerts.claim(delivery):
        return
    try:
        send()
    except NotSent as error:
        _fail(delivery, str(error))
    else:
        alerts.mark_sent(delivery)


def _fail(delivery: Delivery, error: str) -> None:
    logger.error("Alert %s was not sent to %s. %s", delivery.alert_id, delivery.channel_name, error)
    alerts.mark_failed(delivery, error)


class _Sender(threading.Thread):
    """It ends when its queue is empty. It is a daemon, because nothing can interrupt a receiver that hangs."""

    def __init__(self, key: str) -> None:
        super().__init__(name="batchadmin-alerts", daemon=True)
        self.key = key
        self.queue: deque[_Try] = deque()
        self._unanswered: tuple[Delivery, float] | None = None  # what the channel has now, and since when

    def run(self) -> None:
        while queued := self._next_try():
            try:
                with connecting.in_own_thread():
                    make_try(queued.delivery, partial(self._send, queued))
            except Exception:
                logger.exception("An alert could not be sent; `batch monitor` tries again.")

    def _next_try(self) -> _Try | None:
        with _lock:
            self.drop_stale_tries()
            if self.queue:
                return self.queue.popleft()
            del _senders[self.key]
            return None

    def drop_stale_tries(self) -> None:
        """Their deliveries are still due, so `batch monitor` finds them."""
        while self.queue and time.monotonic() - self.queue[0].queued_at > _SECONDS_IN_A_QUEUE:
            self.queue.popleft()

    def _send(self, queued: _Try) -> None:
        connections.close_all()  # many short runs and a channel that hangs would use up the connections that jobs need
        self._unanswered = (queued.delivery, time.monotonic())
        try:
            queued.send()
        except NotSent:
            raise
        except BaseException as error:
            raise NotSent(f"It raised {type(error).__name__}.") from None
        finally:
            self._unanswered = None
            connections.close_all()  # a receiver may have left one broken

    def wait(self) -> None:
        """A try that takes too long is recorded as failed. If it succeeds after all, the thread records that."""
        while self.is_alive():
            if unanswered := self._unanswered:
                delivery, began = unanswered
                if time.monotonic() - began > _SECONDS_FOR_AN_ANSWER:
                    _fail(delivery, f"It did not answer within {_SECONDS_FOR_AN_ANSWER:g} seconds.")
                    return
            self.join(_POLL_SECONDS)


_lock = threading.Lock()
_senders: dict[str, _Sender] = {}


def queue_try(delivery: Delivery, send: Callable[[], None]) -> None:
    with _lock:
        if delivery.channel not in _senders:
            sender = _Sender(delivery.channel)
            sender.start()
            _senders[delivery.channel] = sender
        _senders[delivery.channel].drop_stale_tries()  # or the queue would grow for as long as a receiver hangs
        _senders[delivery.channel].queue.append(_Try(delivery, send))


def wait_for_alerts() -> None:
    """Returns when each try of this process has succeeded, failed or run out of time. Call it in no transaction."""
    with _lock:
        senders = list(_senders.values())
    for sender in senders:
        try:
            sender.wait()
        except Exception:
            logger.exception("Sending an alert timed out, and that could not be recorded; `batch monitor` tries again.")


def do_not_wait_at_exit() -> None:
    atexit.unregister(wait_for_alerts)


def _forget_senders() -> None:
    """A forked process has none of its parent's threads."""
    global _lock
    _lock = threading.Lock()
    _senders.clear()


atexit.register(wait_for_alerts)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_senders)
