"""The filters of the lists. Their state is the page's query string."""

from datetime import date, datetime, time, timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator
from django.utils import timezone

from batchadmin.queries import UNDONE, ActionSearch, Search
from batchadmin.repository.models import Status
from batchadmin.repository.models.spring import RUNNING
from batchadmin.text import MAX_ID

TABS = {
    "": ("All", ()),
    "running": ("Running", RUNNING),
    "failed": ("Failed", (Status.FAILED,)),
    "stopped": ("Stopped", (Status.STOPPED,)),
    "completed": ("Completed", (Status.COMPLETED,)),
    "abandoned": ("Abandoned", (Status.ABANDONED,)),
    "undone": ("Undone", (UNDONE,)),
}


def _text(label: str) -> forms.CharField:
    return forms.CharField(label=label, required=False, max_length=500)


def _day(label: str) -> forms.DateField:
    within = [MinValueValidator(date(1970, 1, 1)), MaxValueValidator(date(9000, 1, 1))]
    return forms.DateField(label=label, required=False, validators=within)


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), timezone.get_current_timezone() if settings.USE_TZ else None)


class InstanceNumberField(forms.IntegerField):
    """It also takes "#47", as lists show it."""

    default_error_messages = {"invalid": "Enter the instance's number, such as 47."}

    def to_python(self, value: Any) -> int | None:
        return super().to_python(str(value or "").strip().removeprefix("#"))


class Paged(forms.Form):
    before = forms.IntegerField(label="Page", required=False, min_value=1, max_value=MAX_ID)


class JobAndDays(Paged):
    job = _text("Job")
    since = _day("First day")
    until = _day("Last day")

    @property
    def period(self) -> tuple[datetime | None, datetime | None]:
        """The days are those of the zone in which times are shown, and the last one counts in full."""
        first_day = self.cleaned_data["since"]
        last_day = self.cleaned_data["until"]
        since = _midnight(first_day) if first_day else None
        until = _midnight(last_day + timedelta(days=1)) if last_day else None
        return since, until


class InstanceFilter(JobAndDays):
    status = forms.ChoiceField(choices=[(key, label) for key, (label, _) in TABS.items()], required=False)
    q = _text("Search")
    scan = forms.BooleanField(required=False)

    @property
    def search(self) -> Search:
        chosen = self.cleaned_data
        return Search(chosen["job"], chosen["q"], *self.period, may_scan=chosen["scan"])

    @property
    def statuses(self) -> tuple[str, ...]:
        return TABS[self.cleaned_data["status"]][1]


class ManifestFilter(InstanceFilter):
    key = _text("The record's key")


class AuditFilter(JobAndDays):
    name = _text("Action")
    actor = _text("Who")
    channel = _text("Channel")
    instance = InstanceNumberField(required=False, min_value=1, max_value=MAX_ID)
    refused = forms.BooleanField(required=False)

    @property
    def search(self) -> ActionSearch:
        since, until = self.period
        chosen = {name: self.cleaned_data[name] for name in ("name", "actor", "channel", "refused", "job", "instance")}
        return ActionSearch(since=since, until=until, **chosen)
