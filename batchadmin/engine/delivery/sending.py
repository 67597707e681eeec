"""Tries the deliveries that are due, with a thread for each channel, so that nothing waits for a slow one."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from django.db import connection

from batchadmin import db
from batchadmin.db import connecting
from batchadmin.engine.delivery import channel
from batchadmin.engine.delivery.channel import NotSent, medium_of
from batchadmin.engine.delivery.routing import Route, routes_of
from batchadmin.repository import alerts, permitted
from batchadmin.repository.models import Alert, Delivery

_THREAD_NAME = "batchadmin-alerts"
_SECONDS_FOR_A_CHANNEL = 30  # then it begins no more tries, so that `batch monitor` ends before the next one starts

logger = logging.getLogger("batchadmin")


@dataclass(frozen=True)
class _Try:
    delivery: Delivery
    send: Callable[[], None]


def start(alert_ids: Sequence[int] | None = None) -> None:
    """Starts to send what is due, of these alerts or of all. It neither waits nor raises."""
    try:
        for tries in _due_by_channel(alert_ids):
            if db.in_outer_transaction():  # as in a test, where another thread would not see the rows
                _make_tries(tries, lambda send: send())
            else:
                # Not a daemon, so that a short script does not end before its alert has gone.
                threading.Thread(target=_in_background, args=[tries], name=_THREAD_NAME, daemon=False).start()
    except Exception:
        logger.exception("Alerts could not be sent; `batch monitor` tries again.")


def wait_for_alerts() -> None:
    """Returns when each try that this process has started has succeeded, failed or run out of time."""
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME and thread.is_alive():
            thread.join()


def _due_by_channel(alert_ids: Sequence[int] | None) -> list[list[_Try]]:
    for alert in {each.alert for each in alerts.due(alert_ids)}:
        _follow_settings(alert)
    found = defaultdict(list)
    for delivery in alerts.due(alert_ids):
        route = routes_of(delivery.alert).get(delivery.channel)
        found[permitted.team_of(delivery.alert), delivery.channel].append(_Try(delivery, _sender(delivery, route)))
    return list(found.values())


def _follow_settings(alert: Alert) -> None:
    """Passes what waits for a channel that is gone to any new one of its medium, such as a corrected address."""
    routes = routes_of(alert)
    deliveries = alerts.deliveries_of(alert)
    new = routes.keys() - {each.channel for each in deliveries}
    gone = [each for each in deliveries if each.state == Delivery.State.WAITING and each.channel not in routes]
    for delivery in gone:
        is_unrouted = delivery.channel == Delivery.EVERY_CHANNEL
        successors = {
            key: routes[key].name for key in new if is_unrouted or medium_of(key) == medium_of(delivery.channel)
        }
        if successors or is_unrouted:
            alerts.replace(delivery, successors)


def _sender(delivery: Delivery, route: Route | None) -> Callable[[], None]:
    """The message is made in the caller's thread, because only that knows the prefix of the site's addresses."""
    if route is None:
        return _refuse_unknown_channel
    return partial(route.channel.send, route.message(delivery.alert))


def _refuse_unknown_channel() -> None:
    raise NotSent("The process that tried to send it does not have this channel. It may have been removed.")


def _in_background(tries: Sequence[_Try]) -> None:
    try:
        with connecting.in_own_thread():
            _make_tries(tries, _within_time_limit)
    except Exception:
        logger.exception("Alerts could not be sent; `batch monitor` tries again.")


def _make_tries(tries: Sequence[_Try], call: Callable[[Callable[[], None]], None]) -> None:
    deadline = time.monotonic() + _SECONDS_FOR_A_CHANNEL
    for each in tries:
        if time.monotonic() > deadline:
            return
        if not alerts.claim(each.delivery):
            continue
        try:
            call(each.send)
        except NotSent as error:
            logger.error("Alert %s was not sent to %s. %s", each.delivery.alert_id, each.delivery.channel_name, error)
            alerts.mark_failed(each.delivery, str(error))
        else:
            alerts.mark_sent(each.delivery)


def _within_time_limit(send: Callable[[], None]) -> None:
    """Nothing can interrupt a receiver or the look-up of a name, so one that overruns is left behind in a daemon."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            with connecting.in_own_thread():
                send()
        except NotSent as error:
            outcome.set_exception(error)
        except BaseException as error:
            outcome.set_exception(NotSent(f"It raised {type(error).__name__}."))
        else:
            outcome.set_result(None)

    connection.close()  # many short runs and a channel that hangs would use up the connections that jobs need
    threading.Thread(target=run, name="batchadmin-alert-try", daemon=True).start()
    try:
        outcome.result(channel.SECONDS_FOR_A_TRY)
    except TimeoutError:
        raise NotSent(f"It did not answer within {channel.SECONDS_FOR_A_TRY:g} seconds.") from None
