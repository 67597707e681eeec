"""The database, the jobs and the services that run them."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

from django.core.checks import CheckMessage, Tags, register
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.db.models import Count, Min

from batchadmin import conf, db
from batchadmin.checks.base import error, system_check, warning
from batchadmin.definition.registry import all_jobs
from batchadmin.engine.dispatch import queue
from batchadmin.errors import BrokerUnavailable
from batchadmin.repository.models import InstanceSummary
from batchadmin.repository.models.spring import FINISHED
from batchadmin.spring.repositories import attached
from batchadmin.text import counted

_SHORTEST_TOKEN = 20


@system_check
def _database() -> Iterator[CheckMessage]:
    if not db.backend().CAN_HOLD_REPOSITORY:
        yield error(1, f"batchadmin does not run on {connection.display_name}.", "Use PostgreSQL or SQLite.")
    if db.backend().has_unsupported_driver(connection):
        yield error(10, "batchadmin needs psycopg 3, not psycopg2.", "Install batchadmin[postgres].")
    if db.backend().fails_instead_of_waiting(connection):
        yield warning(
            1,
            "SQLite transactions that meet a running job will fail as locked, instead of waiting.",
            "Set the database's OPTIONS to {'transaction_mode': 'IMMEDIATE', 'timeout': 60, "
            "'init_command': 'PRAGMA journal_mode=WAL'}.",
        )


@system_check
def _jobs() -> Iterator[CheckMessage]:
    return (message for job in all_jobs() for message in job.check())


@register(Tags.database)  # with no other tag, so that Django runs it only when it is asked to check a database
def _removed_jobs(databases: Sequence[str] | None = None, **kwargs: Any) -> list[CheckMessage]:
    if connection.alias not in (databases or []):
        return []
    if InstanceSummary._meta.db_table not in connection.introspection.table_names():  # `migrate` checks first
        return []
    unfinished = InstanceSummary.objects.using(connection.alias).exclude(status__in=FINISHED)
    without_job = unfinished.exclude(job_name__in=[job.name for job in all_jobs()]).order_by("job_name")
    # Only these columns are read, because a migration that adds others may still be to come.
    by_job = without_job.values_list("job_name").annotate(count=Count("pk"), first=Min("pk"))
    return [
        warning(
            14,
            f"No job named {name} is registered, but it has {counted(count, 'unfinished instance')}.",
            f"Register the job again to finish its work, or use `batch abandon`. The oldest is instance {first}.",
        )
        for name, count, first in by_job
    ]


@system_check
def _broker() -> Iterator[CheckMessage]:
    if not conf.broker_url():
        return
    if not find_spec("celery"):
        yield error(20, "A broker is set, but Celery is not installed.", "Install batchadmin[celery].")
    try:
        queue.check_url(conf.broker_url())
    except BrokerUnavailable as refusal:  # only a warning, because an error would block the project's `migrate`
        yield warning(13, "Nothing can be queued on this broker.", str(refusal))


@system_check
def _services() -> Iterator[CheckMessage]:
    if conf.lease_duration().total_seconds() < 1:
        yield error(
            18,
            "The lease is so short that healthy workers would be treated as lost.",
            "Set BATCHADMIN_LEASE_SECONDS to 1 or more.",
        )
    if 0 < len(conf.metrics_token()) < _SHORTEST_TOKEN:
        yield error(19, "The metrics token can be guessed.", f"Give it {_SHORTEST_TOKEN} random characters or more.")
    if conf.site_url() and not conf.site_url().startswith(("http://", "https://")):
        yield error(23, "BATCHADMIN_URL is not an absolute URL.", "Begin it with https://.")
    try:
        if attached() and not (find_spec("javaobj") and find_spec("psycopg")):
            yield error(21, "Attaching Spring Batch needs more packages.", "Install batchadmin[spring].")
    except ImproperlyConfigured as mistake:
        yield error(22, str(mistake), "Each repository needs a url and the JVM's time_zone, such as Europe/Berlin.")
