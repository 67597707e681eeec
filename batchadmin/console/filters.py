"""The filters of the lists. Their state is the page's query string."""

from datetime import date, datetime, time, timedelta

from django import forms
from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator
from django.utils import timezone

from batchadmin.queries import UNDONE, Search
from batchadmin.repository.models import Status
from batchadmin.repository.models.spring import RUNNING

TABS = {
    "": ("All", ()),
    "running": ("Running", RUNNING),
    "failed": ("Failed", (Status.FAILED,)),
    "stopped": ("Stopped", (Status.STOPPED,)),
    "completed": ("Completed", (Status.COMPLETED,)),
    "abandoned": ("Abandoned", (Status.ABANDONED,)),
    "undone": ("Undone", (UNDONE,)),
}
CHANNELS = ["console", "admin", "command line", "python", "parent job", "transition"]


def _text() -> forms.CharField:
    return forms.CharField(required=False, max_length=500)


def _day() -> forms.DateField:
    within = [MinValueValidator(date(1970, 1, 1)), MaxValueValidator(date(9000, 1, 1))]
    return forms.DateField(required=False, validators=within)


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), timezone.get_current_timezone() if settings.USE_TZ else None)


class Paged(forms.Form):
    before = forms.IntegerField(required=False, min_value=1, max_value=2**63 - 1)


class InstanceFilter(Paged):
    status = forms.ChoiceField(choices=[(key, label) for key, (label, _) in TABS.items()], required=False)
    q = _text()
    job = _text()
    since = _day()
    until = _day()
    scan = forms.BooleanField(required=False)

    @property
    def search(self) -> Search:
        chosen = self.cleaned_data
        since = until = None
        if chosen["since"]:
            since = _midnight(chosen["since"])
        if chosen["until"]:
            until = _midnight(chosen["until"] + timedelta(days=1))  # the last day counts in full
        return Search(chosen["job"], chosen["q"], since, until, may_scan=chosen["scan"])

    @property
    def statuses(self) -> tuple[str, ...]:
        return TABS[self.cleaned_data["status"]][1]


class ManifestFilter(InstanceFilter):
    key = _text()


class AuditFilter(Paged):
    name = _text()
    actor = _text()
    channel = _text()
    refused = forms.BooleanField(required=False)
