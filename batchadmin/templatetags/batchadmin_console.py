from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from django import forms, template
from django.templatetags.static import static
from django.urls import NoReverseMatch, reverse
from django.utils import timezone, translation
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.timesince import timesince

from batchadmin import conf, teams, text
from batchadmin.console.correction_form import correction_url
from batchadmin.console.schedules import explanation
from batchadmin.definition.job import Job
from batchadmin.definition.parameters import label_of, shown_value
from batchadmin.engine.stored_rows.effect import Effect, Total
from batchadmin.items.files.options import FILE_OPTIONS
from batchadmin.queries import (
    AWAITING_APPROVAL,
    BEING_UNDONE,
    INPUT_CHANGED,
    OUTCOME_UNKNOWN,
    QUEUED,
    SUPERSEDED,
    UNDONE,
    UNKNOWN,
    WORKER_LOST,
    InstanceRow,
    schedules,
)
from batchadmin.repository import permitted
from batchadmin.repository.models import Slot, Status

register = template.Library()
register.filter(correction_url)
register.filter(explanation)

_WITH_REJECTS = "WITH_REJECTS"
# A state is always shown as a colour, an icon and a word.
_LOOKS: dict[str | None, tuple[str, str, str]] = {
    None: ("idle", "pending", "Not reached"),
    Status.STARTING: ("running", "pending", "Starting"),
    QUEUED: ("warning", "clock", "Queued"),
    Status.STARTED: ("running", "running", "Running"),
    Status.STOPPING: ("warning", "pending", "Stopping"),
    Status.STOPPED: ("warning", "stopped", "Stopped"),
    Status.FAILED: ("failed", "failed", "Failed"),
    Status.COMPLETED: ("completed", "done", "Completed"),
    Status.ABANDONED: ("quiet", "abandoned", "Abandoned"),
    WORKER_LOST: ("failed", "alert", "Worker lost"),
    INPUT_CHANGED: ("blocked", "changed", "Input changed"),
    OUTCOME_UNKNOWN: ("failed", "alert", "Outcome unknown"),
    AWAITING_APPROVAL: ("blocked", "person", "Needs approval"),
    UNKNOWN: ("failed", "alert", "Unknown"),
    SUPERSEDED: ("quiet", "onward", "Superseded"),
    BEING_UNDONE: ("warning", "undo", "Being undone"),
    UNDONE: ("quiet", "undo", "Undone"),
    _WITH_REJECTS: ("warning", "done", "Has rejects"),
    "PURGED": ("idle", "clock", "Purged"),
    "OVERDUE": ("warning", "clock", "Overdue"),
    "UNDELIVERED": ("warning", "alert", "Undelivered"),
    "REFUSED": ("warning", "abandoned", "Refused"),
    "PAUSED": ("warning", "stopped", "Paused"),
    "PROBLEM": ("failed", "alert", "Problem"),
    # A calendar on a phone has room only for the icon, so no two states of a slot share one.
    schedules.DONE: ("completed", "done", "Done"),
    schedules.LATE: ("warning", "late", "Done late"),
    schedules.IS_RUNNING: ("running", "running", "Running"),
    schedules.FAILED: ("failed", "failed", "Failed"),
    schedules.STOPPED: ("warning", "stopped", "Stopped"),
    schedules.NEEDS_APPROVAL: ("blocked", "person", "Needs approval"),
    schedules.ABANDONED: ("quiet", "abandoned", "Abandoned"),
    schedules.UNDONE: ("quiet", "undo", "Undone"),
    schedules.MISSING: ("failed", "missing", "Missing"),
    schedules.UPCOMING: ("idle", "pending", "Upcoming"),
    schedules.DUE: ("warning", "clock", "Due"),
    schedules.NOT_SCHEDULED: ("idle", "dot", "Not scheduled"),
    Slot.State.WAITING: ("running", "waiting", "Waiting"),
    Slot.State.LAUNCHED: ("running", "changed", "Launched"),
    Slot.State.REFUSED: ("failed", "alert", "Refused"),
    Slot.State.OVERTAKEN: ("blocked", "onward", "Overtaken"),
    Slot.State.PASSED_OVER: ("blocked", "passed", "Passed over"),
    Slot.State.SKIPPED: ("quiet", "skipped", "Skipped"),
    Slot.State.LEFT_OUT: ("idle", "dash", "Left out"),
}
State = InstanceRow | str | None


def _look(state: State) -> tuple[str, str, str]:
    if isinstance(state, InstanceRow):
        if state.state == Status.COMPLETED and state.rejected:
            return _LOOKS[_WITH_REJECTS]
        return _LOOKS[state.state]
    return _LOOKS[state or None]


@register.filter
def tone(state: State) -> str:
    return _look(state)[0]


@register.filter
def state_icon(state: State) -> str:
    return _look(state)[1]


@register.filter
def state_name(state: State) -> str:
    return _look(state)[2]


@register.filter
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon" aria-hidden="true"><use href="#i-{}"/></svg>', name)


@register.filter
def badge(state: State) -> SafeString:
    colour, symbol, name = _look(state)
    return format_html('<span class="badge {}">{}{}</span>', colour, icon(symbol), name)


@register.filter
def tile(state: State) -> SafeString:
    colour, symbol, name = _look(state)
    return format_html('<span class="tile {}" role="img" aria-label="{}">{}</span>', colour, name, icon(symbol))


@register.filter
def is_operated(team: str) -> bool:
    """Whether the user is an operator of that team."""
    return teams.may(teams.Right.OPERATE, team)


@register.filter
def has_page(job: Job | None) -> bool:
    """A team sees its own instances of a child job without a team, but not that job's page."""
    return job is not None and permitted.may_see_job(job)


@register.filter
def favicon(colour: str) -> str:
    if colour in ("failed", "warning", "completed"):
        return static(f"batchadmin/icon-{colour}.svg")
    return static("batchadmin/icon.svg")


@register.filter
def custom_code(exit_code: str) -> str:
    """An exit code that says more than the status beside it."""
    return "" if exit_code in (*Status.values, "EXECUTING", "UNKNOWN") else exit_code


_MEANINGS = {
    "added": "new rows",
    "changed": "their values before and after are archived",
    "missing": "stored rows that the input lacks",
    "removed": "they are archived first",
    "released": "they stay, as another manifest's rows",
    "marked": "the input lacks them",
    "unmarked": "the input has them again",
    "rejected": "records that are set aside; any row of theirs stays",
    "restored": "they get their earlier values back",
}


@register.filter
def meaning(kind: str) -> str:
    """Of a kind of difference in a preview."""
    return _MEANINGS.get(kind, "")


@register.filter
def example_lists(effect: Effect) -> list[tuple[str, list[str], int]]:
    """Each kind of difference that has examples, in the order of the counts, with how many there are in all."""
    return [(kind, effect.examples[kind], count) for kind, count in effect.counts.items() if kind in effect.examples]


@register.filter
def labelled(fields: Mapping[str, forms.Field]) -> list[tuple[str, str, forms.Field]]:
    """Each parameter's name, its label and its field."""
    return [(name, label_of(name, field), field) for name, field in fields.items()]


@register.filter
def in_words(file_options: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each option's label, with its value as the launch form shows it."""
    shown = []
    for name, value in file_options.items():
        field = FILE_OPTIONS[name]
        shown.append((label_of(name, field), shown_value(field, value)))
    return shown


@register.filter
def figure(total: Total, name: str) -> str:
    return total.shown(name)


@register.filter
def number(value: float) -> str:
    return f"{value:,.0f}"


@register.filter
def count_cell(value: int) -> SafeString:
    return format_html('<td class="number{}">{}</td>', "" if value else " zero", number(value))


@register.filter
def duration(length: timedelta | float) -> str:
    return text.duration(length if isinstance(length, timedelta) else timedelta(seconds=length))


@register.filter
def until(start: datetime, end: datetime | None) -> str:
    return text.duration(end - start) if end else ""


@register.filter
def moment(value: datetime) -> SafeString:
    return format_html('<time datetime="{}">{}</time>', value.isoformat(), text.local_time(value))


@register.filter
def clock(value: datetime) -> str:
    return text.local_time(value).partition(" ")[2]


@register.filter
def ago(value: datetime) -> str:
    if timezone.now().timestamp() - value.timestamp() < 60:
        return "just now"
    with translation.override(None):  # the console is in English, whatever the host project's language
        return f"{timesince(value, depth=1)} ago"


@register.filter
def share(part: Any, whole: Any) -> str:
    """A percentage for a chart, in no locale. Any part above zero gets at least 2%, so that it is visible."""
    if not part or not whole:
        return "0%"
    percent = 100 * (part / whole)
    return f"{min(max(percent, 2), 100):.1f}%"


@register.filter
def pairs(mapping: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """In a template, `mapping.items` would find a step or parameter named "items" first."""
    return list(mapping.items())


@register.simple_tag
def time_now() -> str:
    return clock(timezone.now())


@register.simple_tag
def environment_name() -> str:
    return conf.environment_name()


@register.simple_tag(takes_context=True)
def here(context: template.Context, page: str, *arguments: Any) -> str:
    """The address of a page in the repository that is being shown."""
    if repository := context.get("repository"):
        with suppress(NoReverseMatch):  # Spring Batch allows any name for a job, even none
            return reverse(f"batchadmin:spring-{page}", args=[repository, *arguments])
        return reverse("batchadmin:spring-instances", args=[repository])
    return reverse(f"batchadmin:{page}", args=arguments)
