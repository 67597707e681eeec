"""Lists that stay quick however long the history is. They are newest first, never counted, and paged by id."""

from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from batchadmin.admin.links import OWNERS, owner_paths, row_link
from batchadmin.console.filters import TABS, InstanceFilter, Paged
from batchadmin.console.pages import PAGE_SIZE, paged
from batchadmin.operations.table import audit_names
from batchadmin.queries import Search, with_shown_errors
from batchadmin.queries.search import find_ids
from batchadmin.repository import permitted
from batchadmin.repository.models import Manifest
from batchadmin.text import MAX_ID

SEARCHED_AT_ONCE = 2000  # rows, where no index can answer


class Place(Paged):
    """The query parameters that our lists add to those of Django's admin."""

    scan = forms.BooleanField(required=False)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.GET)
        for name in OWNERS:
            self.fields[name] = forms.IntegerField(required=False, min_value=1, max_value=MAX_ID)


def _cleaned(form: forms.Form) -> dict[str, Any]:
    if not form.is_valid():
        raise IncorrectLookupParameters
    return form.cleaned_data


class HistoryList(ChangeList):
    """Its queryset is neither searched nor paged, so an action keeps a ticked row that has since left the page."""

    model_admin: Any
    searched_down_to: int | None = None  # the lowest id that was looked at, if older rows may match too

    def __init__(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        self.place = _cleaned(Place(request))
        super().__init__(request, *args, **kwargs)

    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        return {name: value for name, value in super().get_filters_params(params).items() if name not in self.place}

    def get_ordering(self, request: HttpRequest, queryset: QuerySet) -> list[Any]:
        return ["-pk"]

    def get_results(self, request: HttpRequest) -> None:
        for name in ("before", "scan"):  # another search or filter begins at the newest rows again
            self.params.pop(name, None)
            self.filter_params.pop(name, None)
        page = paged(self.find_ids(request, PAGE_SIZE + 1), int)
        self.older = page["older"]
        if self.older:
            self.searched_down_to = None
        self.result_list = self.model_admin.listed_rows(page["rows"])
        self.result_count = self.full_result_count = len(self.result_list)
        self.show_admin_actions = True
        self.show_full_result_count = self.can_show_all = self.multi_page = False

    def find_ids(self, request: HttpRequest, limit: int) -> list[int]:
        within = Q(**{owner_paths(self.model)[name]: pk for name, pk in self.owners.items()})
        if self.place["before"]:
            within &= Q(pk__lt=self.place["before"])
        candidates = self.root_queryset.filter(within).order_by("-pk").values_list("pk", flat=True)
        filtered = self.queryset.filter(within)
        matches = self.model_admin.with_words(request, filtered, self.query).values_list("pk", flat=True)
        if self._needs_scan() and not self.place["scan"]:
            edge = list(candidates[SEARCHED_AT_ONCE - 1 : SEARCHED_AT_ONCE + 1])
            if len(edge) == 2:
                self.searched_down_to = edge[0]
                matches = matches.filter(pk__gte=edge[0])
        found = set(matches[:limit])
        for condition in self._exact_conditions():
            found.update(filtered.filter(condition).values_list("pk", flat=True)[:limit])
        return sorted(found, reverse=True)[:limit]

    def _needs_scan(self) -> bool:
        if self.query:
            return True
        return bool(self.get_filters_params()) and not self.model_admin.has_indexed_filters

    def _exact_conditions(self) -> list[Q]:
        """An id or an indexed value is found however old its row is."""
        if not self.query:
            return []
        conditions = [Q(**{name: self.query}) for name in self.model_admin.indexed_fields]
        match Search(text=self.query).words:
            case [(_, int(number))]:
                conditions.append(Q(pk=number))
        return conditions

    @property
    def owners(self) -> dict[str, int]:
        return {name: self.place[name] for name in owner_paths(self.model) if self.place[name]}

    @property
    def owner_links(self) -> list[str]:
        return [row_link(OWNERS[name], pk, f"{name} {pk}") for name, pk in self.owners.items()]

    @property
    def older_url(self) -> str:
        return self.get_query_string({"before": self.older, "scan": "on" if self.place["scan"] else None})

    @property
    def scan_url(self) -> str:
        return self.get_query_string({"before": self.place["before"], "scan": "on"})


class InstanceList(HistoryList):
    """For a table whose key is the instance. It has the console's search, and takes the same query string."""

    @property
    def owners(self) -> dict[str, int]:
        return {}

    def find_ids(self, request: HttpRequest, limit: int) -> list[int]:
        form = InstanceFilter(request.GET)
        if any(self.place[name] for name in OWNERS) or self.get_filters_params().keys() - form.fields.keys():
            raise IncorrectLookupParameters  # or the list would seem to be filtered, above its actions
        before = _cleaned(form)["before"]
        search = with_shown_errors(form.search)
        return find_ids(search, limit, form.statuses, before, with_manifest=self.model is Manifest)


class _InstanceListFilter(admin.SimpleListFilter):
    """It only offers the choices. InstanceList applies them, together with the search."""

    def queryset(self, request: HttpRequest, queryset: QuerySet) -> QuerySet:
        return queryset


class StatusFilter(_InstanceListFilter):
    title = parameter_name = "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, label) for name, (label, _) in TABS.items() if name]


class JobFilter(_InstanceListFilter):
    title = parameter_name = "job"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(job.name, job.name) for job in permitted.jobs_with_children()]


class SinceFilter(_InstanceListFilter):
    title = "first launch"
    parameter_name = "since"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        now = timezone.now()
        today = timezone.localdate(now) if timezone.is_aware(now) else now.date()
        periods = {0: "Today", 6: "Past 7 days", 29: "Past 30 days"}
        return [(str(today - timedelta(days=days)), label) for days, label in periods.items()]


class ActionFilter(admin.SimpleListFilter):
    """Django's own filter would read the whole table to find the names."""

    title = parameter_name = "name"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, name) for name in audit_names()]

    def queryset(self, request: HttpRequest, queryset: QuerySet) -> QuerySet:
        return queryset.filter(name=self.value()) if self.value() else queryset
