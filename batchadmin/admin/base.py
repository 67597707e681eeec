"""What the admins of all the tables share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.contrib import admin
from django.db.models import (
    BinaryField,
    CharField,
    F,
    Field,
    JSONField,
    Model,
    OuterRef,
    QuerySet,
    Subquery,
    TextField,
    Value,
)
from django.db.models.functions import Concat
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.text import capfirst

from batchadmin import queries
from batchadmin.admin.access import acting_for_user, may_anywhere, visible_rows
from batchadmin.admin.columns import Column, field_column
from batchadmin.admin.links import OWNERS, console_url, instance_link, list_url, owner_paths, row_link
from batchadmin.admin.lists import HistoryList, InstanceList, JobFilter, SinceFilter, StatusFilter
from batchadmin.repository.team_changes import serving
from batchadmin.teams import Right
from batchadmin.text import as_id

_ROWS_BELOW = 10


@dataclass(frozen=True)
class RowsBelow:
    """The newest rows of another table, on the page of the row that they belong to."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    all_url: str | None  # if there are more


@admin.display(description="ID")
def row_id(row: Any) -> str:
    return f"#{row.pk}"


@admin.display(description="Instance")
def of_instance(row: Any) -> str:
    return instance_link(row.instance_row) if row.instance_row else "-"


class HistoryAdmin(admin.ModelAdmin):
    """Each row that it loads has an `instance_row`, which is the instance that it belongs to, if any."""

    columns: Sequence[str | Column] = ()  # of the list, after the id and the instance
    hidden_fields: Sequence[str] = ()
    searched: Sequence[str] | None = None  # None means every field of text
    indexed_fields: Sequence[str] = ()  # a search for a whole value of one needs no scan
    has_indexed_filters = False
    is_on_index = False  # otherwise links from its owners lead to it
    tables_below: Sequence[type[Model]] = ()

    actions: Any = None
    ordering = ["-pk"]
    sortable_by = ()
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    change_list_template = "batchadmin/admin/list.html"
    change_form_template = "batchadmin/admin/row.html"

    class Media:
        css = {"all": ["batchadmin/admin.css"]}

    def __init__(self, model: type[Model], admin_site: admin.AdminSite) -> None:
        super().__init__(model, admin_site)
        self.own_columns = [self._column(each) for each in self.columns]
        self.list_display = [row_id, *self.instance_columns(), *self.own_columns]
        self._details = self.details()

    def _column(self, name: str | Column) -> Column:
        if not isinstance(name, str):
            return name
        return field_column(next(each for each in self.opts.fields if each.name == name), is_whole=False)

    @property
    def instance_path(self) -> str | None:
        return owner_paths(self.model).get("instance")

    def instance_columns(self) -> list[Column]:
        return [of_instance] if self.instance_path else []

    def details(self) -> list[Any]:
        fields = [each for each in self._shown_fields if each.name not in (self.instance_path, "id")]
        return [*self.instance_columns(), *(field_column(each, is_whole=True) for each in fields)]

    @property
    def _shown_fields(self) -> list[Field]:
        fields = (each for each in self.opts.fields if not isinstance(each, BinaryField))
        return [each for each in fields if each.name not in self.hidden_fields]

    def get_urls(self) -> list[URLPattern]:
        patterns = super().get_urls()
        for pattern in patterns:
            pattern.callback = acting_for_user(pattern.callback)
        return patterns

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        with serving(request.user):  # Django's autocomplete calls it from outside our views
            return super().get_queryset(request).filter(visible_rows(self.model, self.instance_path))

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return may_anywhere(request, Right.VIEW)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def lookup_allowed(self, lookup: str, value: Any, request: HttpRequest) -> bool:
        """Refuses to filter by a hidden field, since repeated filters would reveal its value."""
        return lookup.partition("__")[0] not in self.hidden_fields and super().lookup_allowed(lookup, value, request)

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        return super().get_model_perms(request) if self.is_on_index else {}

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return self._details

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return self._details

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[HistoryList]:
        return HistoryList

    def get_search_fields(self, request: HttpRequest) -> list[str]:
        names = self.searched
        if names is None:
            names = [each.name for each in self._shown_fields if isinstance(each, CharField | TextField | JSONField)]
        if not self.instance_path:
            return list(names)
        return [*names, "instance_name"]

    def get_search_results(self, request: HttpRequest, queryset: QuerySet, search_term: str) -> tuple[QuerySet, bool]:
        return queryset, False  # the list searches by itself, in a way that reads few rows

    def with_words(self, request: HttpRequest, queryset: QuerySet, text: str) -> QuerySet:
        if self.instance_path:
            # With a join in place of this subquery, PostgreSQL would read all the instances to search a few rows.
            summary = f"{self.instance_path}__summary"
            name = Concat(f"{summary}__job_name", Value(" "), f"{summary}__label", output_field=TextField())
            own_row = self.model.objects.filter(pk=OuterRef("pk"))
            queryset = queryset.alias(instance_name=Subquery(own_row.values_list(name)))
        found, _ = super().get_search_results(request, queryset, text)
        return found

    def listed_rows(self, ids: Sequence[int]) -> list[Any]:
        large = (each.name for each in self.opts.fields if isinstance(each, BinaryField | JSONField | TextField))
        unlisted = [name for name in large if name not in self.columns]
        return self._with_instances(self.model.objects.filter(pk__in=ids).defer(*unlisted).order_by("-pk"))

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        pk = as_id(object_id)
        if pk is None:
            return None
        binary = [each.name for each in self.opts.fields if isinstance(each, BinaryField)]
        return next(iter(self._with_instances(self.get_queryset(request).filter(pk=pk).defer(*binary))), None)

    def _with_instances(self, found: QuerySet) -> list[Any]:
        if not self.instance_path:
            return list(found)
        rows = list(found.annotate(owning_instance=F(self.instance_path)))
        instances = queries.rows_of_relatives({row.owning_instance for row in rows} - {None})
        for row in rows:
            row.instance_row = instances.get(row.owning_instance)
        return rows

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        return super().changelist_view(request, {"title": capfirst(self.opts.verbose_name_plural)})

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        row = context["original"]
        context |= {"title": capfirst(f"{self.opts.verbose_name} {row.pk}"), "subtitle": None}
        context["tools"] = self.tools(request, row)
        if owner := next((name for name, model in OWNERS.items() if model is self.model), None):
            context |= self._belongings(owner, row.pk)
        return super().render_change_form(request, context, *args, **kwargs)

    def tools(self, request: HttpRequest, row: Any) -> list[tuple[str, str]]:
        """The label and address of each button at the top of a row's page."""
        instance = row.instance_row if self.instance_path else None
        url = console_url("instance", instance.id) if instance else None
        return [("Open in the console", url)] if url else []

    def _belongings(self, owner: str, pk: int) -> dict[str, Any]:
        """The rows that belong to this one: a table for each of `tables_below`, and a link for any other model."""
        below = {}
        links = []
        for model in self.opts.app_config.get_models():
            path = owner_paths(model).get(owner)
            if path is None or not self.admin_site.is_registered(model):
                continue
            ids = model._default_manager.filter(**{path: pk}).values_list("pk", flat=True)
            url = f"{list_url(model)}?{owner}={pk}"
            if model in self.tables_below:
                below[model] = self._rows_below(model, list(ids.order_by("-pk")[: _ROWS_BELOW + 1]), url)
                continue
            found = list(ids[:2])
            if len(found) == 1:
                links.append((capfirst(model._meta.verbose_name), f"{list_url(model)}{found[0]}/change/"))
            elif found:
                links.append((capfirst(model._meta.verbose_name_plural), url))
        return {"tables_below": [below[model] for model in self.tables_below], "belongings": sorted(links)}

    def _rows_below(self, model: type[Model], ids: list[int], url: str) -> RowsBelow:
        other: Any = self.admin_site.get_model_admin(model)
        rows = model._default_manager.filter(pk__in=ids[:_ROWS_BELOW]).order_by("-pk")
        return RowsBelow(
            title=str(capfirst(model._meta.verbose_name_plural)),
            headings=["ID", *(capfirst(column.short_description) for column in other.own_columns)],
            rows=[[row_link(model, row.pk), *(column(row) for column in other.own_columns)] for row in rows],
            all_url=url if len(ids) > _ROWS_BELOW else None,
        )


class ByInstanceAdmin(HistoryAdmin):
    """For a table whose key is the instance."""

    list_filter = [StatusFilter, JobFilter, SinceFilter]
    search_note = "The search finds every word in a job's name, parameters, digest or errors. #47 is instance 47."

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[HistoryList]:
        return InstanceList
