"""Names each missing or unsafe setting, with its fix."""

from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.db.models import Count, Min
from django.shortcuts import resolve_url
from django.template import engines
from django.urls import NoReverseMatch, is_valid_path, reverse
from django.utils.module_loading import import_string

from batchadmin import conf, db
from batchadmin.definition.registry import all_jobs
from batchadmin.engine.delivery.channel import Channel
from batchadmin.engine.delivery.routing import channels_of
from batchadmin.engine.delivery.webhooks import Webhook
from batchadmin.engine.dispatch import queue
from batchadmin.errors import BrokerUnavailable
from batchadmin.repository.models import InstanceSummary
from batchadmin.repository.models.spring import FINISHED
from batchadmin.repository.team_changes import jobs_left_to_move
from batchadmin.spring.repositories import attached
from batchadmin.team_setup import is_fully_migrated
from batchadmin.teams import NO_TEAM, TEAM_NAME_RULE, is_team_name
from batchadmin.text import counted

CHECKS: list[Callable[..., list[CheckMessage]]] = []

_SHORTEST_TOKEN = 20
_TYPES: dict[str, tuple[tuple[type, ...], list[str]]] = {
    "a list": ((list, tuple), ["READ_FOLDERS", "WRITE_FOLDERS", "ALERT_TO", "WEBHOOKS"]),
    "a number": ((int, float), ["LEASE_SECONDS", "MAX_UPLOAD_MB", "MAX_CONTEXT_MB", "PARTITION_PROCESSES"]),
    "text": ((str,), ["URL", "ENVIRONMENT", "RELEASE", "BROKER_URL", "METRICS_TOKEN"]),
    "a dict": ((dict,), ["SPRING", "TEAMS"]),
}
_TEAM_KEYS = ["READ_FOLDERS", "WRITE_FOLDERS", "ALERT_TO", "WEBHOOKS"]
_CONSOLE_APPS = ["django_htmx", *(f"django.contrib.{name}" for name in ("auth", "messages", "staticfiles"))]
_CONSOLE_MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
_CONSOLE_PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.messages.context_processors.messages",
]


def _check(find: Callable[[], Iterator[CheckMessage]]) -> None:
    def check(**kwargs: Any) -> list[CheckMessage]:
        if any(_types()):  # a setting of the wrong type would make the other checks crash
            return []
        return list(find())

    CHECKS.append(check)


def _error(number: int, problem: str, fix: str) -> CheckMessage:
    return Error(problem, hint=fix, id=f"batchadmin.E{number:03}")


def _warning(number: int, problem: str, fix: str) -> CheckMessage:
    return Warning(problem, hint=fix, id=f"batchadmin.W{number:03}")


def _types() -> Iterator[CheckMessage]:
    for wanted, (kinds, names) in _TYPES.items():
        for name in names:
            if not isinstance(getattr(settings, f"BATCHADMIN_{name}", None), (*kinds, type(None))):
                yield _error(16, f"BATCHADMIN_{name} has the wrong type.", f"Make it {wanted}.")
    given = getattr(settings, "BATCHADMIN_TEAMS", None)
    for team, own in given.items() if isinstance(given, dict) else ():
        for fix in _fixes_for_team(team, own):
            yield _error(24, f"BATCHADMIN_TEAMS has a mistake under {team!r}.", fix)


def _fixes_for_team(team: Any, own: Any) -> Iterator[str]:
    if not team or not is_team_name(team):
        yield f"Name a team with {TEAM_NAME_RULE}."
    if not isinstance(own, dict) or not set(own) <= set(_TEAM_KEYS):
        yield f"Make it a dict with any of the keys {', '.join(_TEAM_KEYS)}."
        return
    for key in ("READ_FOLDERS", "WRITE_FOLDERS"):
        folders = own.get(key, [])
        if not isinstance(folders, list | tuple) or not all(map(_is_whole_path, folders)):
            yield f"Make {key} a list of absolute paths."


def _is_whole_path(folder: Any) -> bool:
    return isinstance(folder, str | Path) and Path(folder).is_absolute()


CHECKS.append(lambda **kwargs: list(_types()))


@_check
def _database() -> Iterator[CheckMessage]:
    if not db.backend().CAN_HOLD_REPOSITORY:
        yield _error(1, f"batchadmin does not run on {connection.display_name}.", "Use PostgreSQL or SQLite.")
    if db.backend().has_unsupported_driver(connection):
        yield _error(10, "batchadmin needs psycopg 3, not psycopg2.", "Install batchadmin[postgres].")
    if db.backend().fails_instead_of_waiting(connection):
        yield _warning(
            1,
            "SQLite transactions that meet a running job will fail as locked, instead of waiting.",
            "Set the database's OPTIONS to {'transaction_mode': 'IMMEDIATE', 'timeout': 60, "
            "'init_command': 'PRAGMA journal_mode=WAL'}.",
        )


@_check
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
        _warning(
            14,
            f"No job named {name} is registered, but it has {counted(count, 'unfinished instance')}.",
            f"Register the job again to finish its work, or use `batch abandon`. The oldest is instance {first}.",
        )
        for name, count, first in by_job
    ]


@_check
def _broker() -> Iterator[CheckMessage]:
    if not conf.broker_url():
        return
    if not find_spec("celery"):
        yield _error(20, "A broker is set, but Celery is not installed.", "Install batchadmin[celery].")
    try:
        queue.check_url(conf.broker_url())
    except BrokerUnavailable as refusal:  # only a warning, because an error would block the project's `migrate`
        yield _warning(13, "Nothing can be queued on this broker.", str(refusal))


@_check
def _console() -> Iterator[CheckMessage]:
    try:
        reverse("batchadmin:home")
    except (NoReverseMatch, AttributeError):
        yield _warning(10, "The console has no address.", 'Add path("batch/", include("batchadmin.console.urls")).')
        return
    for app in _CONSOLE_APPS:
        if not apps.is_installed(app):
            yield _error(11, f"The console needs {app}.", "Add it to INSTALLED_APPS.")
    used = [each for each in map(import_string, settings.MIDDLEWARE) if isinstance(each, type)]
    if apps.is_installed("django.contrib.auth"):  # without it, its middleware cannot be imported
        for path in _CONSOLE_MIDDLEWARE:
            if not any(issubclass(each, import_string(path)) for each in used):
                yield _error(12, f"The console needs {path}.", "Add it to MIDDLEWARE.")
    engine: Any = next((each.engine for each in engines.all() if hasattr(each, "engine")), None)
    for path in _CONSOLE_PROCESSORS:
        if engine is None or path not in engine.context_processors:
            yield _error(13, f"The console needs {path}.", "Add it to the context_processors of TEMPLATES.")
    if not _leads_somewhere(str(settings.LOGIN_URL)):
        yield _warning(11, "LOGIN_URL leads nowhere, so nobody can log in.", 'Set it, for example to "admin:login".')


def _leads_somewhere(address: str) -> bool:
    try:
        parts = urlsplit(resolve_url(address))
    except NoReverseMatch:
        return False
    return bool(parts.netloc or settings.FORCE_SCRIPT_NAME or is_valid_path(parts.path))


@_check
def _folders() -> Iterator[CheckMessage]:
    home = conf.home()
    if not home.is_absolute():
        yield _error(14, f"The home folder, {home}, moves with the working directory.", "Set BATCHADMIN_HOME in full.")
    for name in ("MEDIA_ROOT", "STATIC_ROOT"):
        root = getattr(settings, name)
        if root and home.resolve().is_relative_to(Path(root).resolve()):
            yield _error(15, f"Kept inputs would be served from {name}.", "Move BATCHADMIN_HOME out of it.")
    private = [home.resolve()]
    if base_dir := getattr(settings, "BASE_DIR", None):
        private.append(Path(base_dir))
    for folder in _teams_by_folder():
        if any(each.resolve().is_relative_to(folder) for each in private):
            yield _error(
                17,
                f"Console users could reach the site's own files through {folder}.",
                "Give BATCHADMIN_READ_FOLDERS, BATCHADMIN_WRITE_FOLDERS and each team folders of their own.",
            )


def _teams_by_folder() -> dict[Path, set[str]]:
    found: dict[Path, set[str]] = {}
    for team in {NO_TEAM, *(job.team for job in all_jobs()), *conf.teams_with_settings()}:
        for folder in (*conf.read_folders(team), *conf.write_folders(team)):
            found.setdefault(folder, set()).add(team)
    return found


@_check
def _teams() -> Iterator[CheckMessage]:
    teams_by_folder = _teams_by_folder()
    for folder, owners in teams_by_folder.items():
        if len(owners) > 1:
            names = " and ".join(f"team {team}" if team else "jobs without a team" for team in sorted(owners))
            yield _error(25, f"{folder} is a folder of both {names}.", "Give each team folders of its own.")
        if NO_TEAM not in owners:
            continue
        for outer in folder.parents:
            for team in sorted(teams_by_folder.get(outer, set()) - {NO_TEAM}):
                yield _error(
                    25,
                    f"{folder} is for jobs without a team, but is inside {outer}, so only team {team} can use it.",
                    "Move it out of the team's folder.",
                )
    for team in sorted({*conf.teams_with_settings()} - {job.team for job in all_jobs()}):
        yield _warning(15, f"BATCHADMIN_TEAMS names {team}, which is no job's team.", "Check its spelling.")


@register(Tags.database)
def _history_left_to_move(databases: Sequence[str] | None = None, **kwargs: Any) -> list[CheckMessage]:
    if connection.alias not in (databases or []) or not any(job.team for job in all_jobs()):
        return []
    if not is_fully_migrated():  # the column may still be to come
        return []
    return [
        _warning(
            16,
            f"The history of {name} has not moved to its team, so outsiders can find its children and undos.",
            "`manage.py migrate` moves it.",
        )
        for name in jobs_left_to_move()
    ]


@_check
def _services() -> Iterator[CheckMessage]:
    if conf.lease_duration().total_seconds() < 1:
        yield _error(18, "Healthy workers would be taken for lost.", "Set BATCHADMIN_LEASE_SECONDS to 1 or more.")
    if 0 < len(conf.metrics_token()) < _SHORTEST_TOKEN:
        yield _error(19, "The metrics token can be guessed.", f"Give it {_SHORTEST_TOKEN} random characters or more.")
    if conf.site_url() and not conf.site_url().startswith(("http://", "https://")):
        yield _error(23, "BATCHADMIN_URL is not a whole address.", "Begin it with https://.")
    try:
        if attached() and not (find_spec("javaobj") and find_spec("psycopg")):
            yield _error(21, "Attaching Spring Batch needs more packages.", "Install batchadmin[spring].")
    except ImproperlyConfigured as error:
        yield _error(22, str(error), "Each needs a url and the JVM's time_zone, such as Europe/Berlin.")


@_check
def _alerts() -> Iterator[CheckMessage]:
    channels = {team: channels_of(team) for team in sorted({NO_TEAM, *(job.team for job in all_jobs())})}
    if not any(channels.values()):
        return
    if not conf.site_url():
        yield _warning(12, "Alerts will have no usable link.", "Set BATCHADMIN_URL, as in https://example.com.")
    if _reports_show_a_webhook([each for own in channels.values() for each in own]):
        yield _warning(
            31,
            "Django's debug pages or error mails would show the address of a webhook.",
            'Set DEFAULT_EXCEPTION_REPORTER_FILTER = "batchadmin.error_reports.HideWebhooks".',
        )
    for team, own in channels.items():
        if team and not own:
            yield _warning(
                30,
                f"Team {team} has no channel for its alerts, and the general channels get none of their detail.",
                f"Give BATCHADMIN_TEAMS[{team!r}] an ALERT_TO or WEBHOOKS.",
            )
        yield from _malformed_channels(team, own)


def _reports_show_a_webhook(channels: Sequence[Channel]) -> bool:
    urls = [each.url for each in channels if isinstance(each, Webhook) and each.url]
    if not urls or not (settings.DEBUG or settings.ADMINS):
        return False
    safe = import_string(settings.DEFAULT_EXCEPTION_REPORTER_FILTER)().get_safe_settings()
    shown = repr([safe.get("BATCHADMIN_WEBHOOKS"), safe.get("BATCHADMIN_TEAMS")])
    return any(url in shown for url in urls)


def _malformed_channels(team: str, channels: Sequence[Channel]) -> Iterator[CheckMessage]:
    whose = f"team {team}" if team else "jobs without a team"
    recipients = conf.alert_recipients(team)
    if not isinstance(recipients, list | tuple) or not all(isinstance(each, str) for each in recipients):
        yield _error(30, f"The ALERT_TO for {whose} is malformed.", "Make it a list of mail addresses.")
    if not isinstance(conf.webhooks(team), list | tuple):
        yield _error(31, f"The WEBHOOKS for {whose} has the wrong type.", "Make it a list.")
        return
    for channel in channels:
        if isinstance(channel, Webhook) and (fix := channel.fix()):
            yield _error(31, f"The setting of {channel.name} for {whose} is malformed.", fix)
