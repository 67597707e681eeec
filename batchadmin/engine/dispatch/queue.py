"""Sends ids to Celery. A message only says where to look: the database decides who gets the work."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from batchadmin import conf
from batchadmin.errors import BrokerUnavailable

if TYPE_CHECKING:
    from celery import Celery

NAME = "batchadmin"
RUN_EXECUTION = "batchadmin.run_execution"
RUN_PARTITION = "batchadmin.run_partition"

_SECONDS = 5
_REDIS_SCHEMES = ("redis://", "rediss://", "redis+socket://")


def check_url(url: str) -> None:
    """A message stays with its worker for the whole run. RabbitMQ, for one, then drops the worker after 30 minutes."""
    for address in url.split(";"):  # Celery's way to list brokers for failover
        if not address.startswith(_REDIS_SCHEMES):
            raise BrokerUnavailable(
                "The broker must be Redis, because other brokers limit how long a run may take; "
                f"begin BATCHADMIN_BROKER_URL with one of {', '.join(_REDIS_SCHEMES)}."
            )


def celery_app() -> "Celery":
    if not conf.broker_url():
        raise BrokerUnavailable("There is no broker; set BATCHADMIN_BROKER_URL.")
    return _app(conf.broker_url())


@cache
def _app(url: str) -> "Celery":
    check_url(url)
    try:
        from batchadmin.engine.dispatch.celery_app import SeparateApp
    except ImportError:
        raise BrokerUnavailable("A broker is set, but Celery is not installed; install batchadmin[celery].") from None
    return SeparateApp(NAME, url)


@contextmanager
def _connected() -> Iterator[Any]:
    app = celery_app()
    options = {"socket_timeout": _SECONDS, "socket_connect_timeout": _SECONDS, "max_retries": 0}
    with app.connection_for_write(connect_timeout=_SECONDS, transport_options=options) as connection:
        try:
            yield connection.ensure_connection(max_retries=0)
        except Exception as error:  # each transport has errors of its own
            raise BrokerUnavailable(f"The broker at {connection.as_uri()} cannot be reached: {error}") from None


def check_broker() -> None:
    with _connected():
        pass


def send_execution(execution_id: int) -> None:
    _send(RUN_EXECUTION, execution_id, times=1)


def send_partitions(whole_id: int, count: int) -> None:
    _send(RUN_PARTITION, whole_id, times=count)


def _send(task: str, row_id: int, *, times: int) -> None:
    with _connected() as connection:
        for _ in range(times):
            celery_app().send_task(task, [row_id], connection=connection, retry=False, ignore_result=True)
