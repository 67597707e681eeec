"""Decides what becomes of each delivery that is due, or that a person resends."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

from batchadmin import db
from batchadmin.engine.delivery import senders
from batchadmin.engine.delivery.channel import NotSent
from batchadmin.engine.delivery.receivers import is_receiver
from batchadmin.engine.delivery.routing import Route, channel_names, routes_of
from batchadmin.repository import alerts
from batchadmin.repository.models import Delivery

_REMOVED = "It is no longer a channel for this alert. Resend sends the alert to the current channels that lack it."

logger = logging.getLogger("batchadmin")


def start(alert_ids: Sequence[int] | None = None) -> None:
    """Starts to send what is due, of these alerts or of all. It neither waits nor raises."""
    try:
        for delivery in alerts.due(alert_ids):
            _start_one(delivery)
    except Exception:
        logger.exception("Alerts could not be sent; `batch monitor` tries again.")


def _start_one(delivery: Delivery) -> None:
    routes = routes_of(delivery.alert)
    if _is_removed(delivery, routes):
        alerts.mark_undelivered(delivery, _REMOVED)
        return
    route = routes.get(delivery.channel)
    if route is None:
        senders.make_try(delivery, _refuse_missing_receiver)
        return
    # The message is made in the caller's thread, because only that knows the prefix of the site's addresses.
    send = partial(route.channel.send, route.message(delivery.alert))
    # In a test's transaction, another thread would not see the rows.
    if db.in_outer_transaction() or route.channel.is_instant():
        senders.make_try(delivery, send)
    else:
        senders.queue_try(delivery, send)


def resend(delivery: Delivery) -> bool:
    """Makes it due again, also for the channels that have not had its alert. False if it is no longer undelivered."""
    if not alerts.try_again(delivery):
        return False
    routes = routes_of(delivery.alert)
    alerts.add_deliveries(delivery.alert_id, channel_names(routes))
    if routes and _is_removed(delivery, routes):
        alerts.remove(delivery)
    return True


def _is_removed(delivery: Delivery, routes: Mapping[str, Route]) -> bool:
    """Every process has the same settings, but a receiver that this one lacks may be connected in another."""
    return delivery.channel not in routes and not is_receiver(delivery.channel)


def _refuse_missing_receiver() -> None:
    raise NotSent("The process that tried to send it does not have this receiver. Connect it in an app's ready().")
