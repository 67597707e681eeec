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


def celery_app() -> "Celery":
    if not conf.broker_url():
        raise BrokerUnavailable("There is no broker; set BATCHADMIN_BROKER_URL.")
    return _app(conf.broker_url())


@cache
def _app(url: str) -> "Celery":
    try:
        from celery import Celery
    except ImportError:
        raise BrokerUnavailable("A broker is set, but Celery is not installed; install batchadmin[celery].") from None
    # Its own, so that a project's app keeps its settings, and its time limits do not cut a job short.
    app = Celery(NAME, set_as_current=False)
    app.conf.update(
        broker_url=url,
        broker_read_url=url,
        broker_write_url=url,
        task_default_queue=NAME,
        task_ignore_result=True,
        task_acks_late=True,  # so that a busy worker holds back no message from an idle one
        worker_prefetch_multiplier=1,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
    )
    return app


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
    _send(RUN_EXECUTION, execution_id, 1)


def send_partitions(whole_id: int, count: int) -> None:
    _send(RUN_PARTITION, whole_id, count)


def _send(task: str, row_id: int, times: int) -> None:
    with _connected() as connection:
        for _ in range(times):
            celery_app().send_task(task, [row_id], connection=connection, retry=False, ignore_result=True)
