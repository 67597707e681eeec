from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from django import template
from django.template.defaultfilters import date
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from batchadmin import text
from batchadmin.engine.overview import INPUT_CHANGED, WORKER_LOST
from batchadmin.repository.models import Status

register = template.Library()

_BADGES: dict[str | None, tuple[str, str, str]] = {
    None: ("quiet", "○", "Not reached"),
    Status.STARTING: ("running", "◌", "Starting"),
    Status.STARTED: ("running", "●", "Running"),
    Status.STOPPING: ("warning", "◌", "Stopping"),
    Status.STOPPED: ("warning", "■", "Stopped"),
    Status.FAILED: ("failed", "✕", "Failed"),
    Status.COMPLETED: ("completed", "✓", "Completed"),
    Status.ABANDONED: ("quiet", "⊘", "Abandoned"),
    WORKER_LOST: ("failed", "!", "Worker lost"),
    INPUT_CHANGED: ("blocked", "≠", "Input changed"),
}


@register.filter
def badge(state: str | None) -> SafeString:
    return format_html('<span class="badge {}"><span aria-hidden="true">{}</span> {}</span>', *_BADGES[state])


@register.filter
def custom_code(exit_code: str) -> str:
    """An exit code that says more than the status beside it."""
    return "" if exit_code in (*Status.values, "EXECUTING", "UNKNOWN") else exit_code


@register.filter
def state_name(state: str) -> str:
    return _BADGES[state][2]


@register.filter
def number(value: float) -> str:
    return f"{value:,.0f}"


@register.filter
def count_cell(value: int) -> SafeString:
    return format_html('<td class="number{}">{}</td>', "" if value else " zero", number(value))


@register.filter
def duration(length: timedelta) -> str:
    return text.duration(length)


@register.filter
def until(start: datetime, end: datetime | None) -> str:
    return text.duration(end - start) if end else ""


@register.filter
def moment(value: datetime) -> SafeString:
    aware = value if timezone.is_aware(value) else timezone.make_aware(value)
    local = timezone.localtime(aware)
    return format_html('<time datetime="{}">{}</time>', local.isoformat(), date(local, "Y-m-d H:i:s T"))


@register.filter
def pairs(mapping: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """In a template, `mapping.items` would find a step or parameter named "items" first."""
    return list(mapping.items())
