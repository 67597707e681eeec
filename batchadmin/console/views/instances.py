from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from django.http import HttpResponse

from batchadmin import queries, teams
from batchadmin.console import flow_graph
from batchadmin.console.access import OPERATE, VIEW, ConsoleRequest, console_view, may_here
from batchadmin.console.filters import TABS, InstanceFilter
from batchadmin.console.headlines import headline, restart_label
from batchadmin.console.pages import PAGE_SIZE, id_in_address, page, paged, timeline
from batchadmin.console.refusals import refusal_html
from batchadmin.console.repositories import source_of
from batchadmin.console.schedules import origin_of
from batchadmin.console.shown_parameters import shown_parameters
from batchadmin.console.views.bulk import offered_operations
from batchadmin.definition.registry import find_job
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.queries.mend_offers import mend_offers
from batchadmin.reconciliation.balance import Balance, ChainLink, balance_of_tree
from batchadmin.repository import approvals, permitted
from batchadmin.repository.models import Status
from batchadmin.repository.read_once import reading_once
from batchadmin.teams import Right

SECONDS_TO_COUNT = 0.5
SHOWN_FILES = 20


@console_view(VIEW)
def home(request: ConsoleRequest, repository: str | None = None) -> HttpResponse:
    with source_of(repository) as source:
        found = source.attention()
        jobs = source.jobs()
    return page(request, "attention", "home", found=found, count=found.count, jobs=jobs)


@console_view(VIEW)
def instance_list(request: ConsoleRequest, repository: str | None = None) -> HttpResponse:
    form = InstanceFilter(request.GET)
    found: list[queries.InstanceRow] = []
    searched = None
    with source_of(repository) as source:
        jobs = source.jobs() if repository else [*permitted.jobs_with_children(), UNDO_JOB]
        if form.is_valid():
            found, searched = source.listing(form.statuses, form.search, form.cleaned_data["before"], PAGE_SIZE + 1)
    shown = found[:PAGE_SIZE]
    return page(
        request,
        "instances",
        "instances",
        form=form,
        tabs=[(key, label, None) for key, (label, _) in _tabs(repository).items()],
        jobs=jobs,
        searched=searched,
        bulk_operations=offered_operations().values(),
        filtered=not form.is_valid() or any(form.cleaned_data.values()),
        any_live=any(row.live for row in shown),
        any_waiting=any(row.unfinished and not row.live and teams.may(OPERATE, row.team) for row in shown),
        **paged(found, attrgetter("id")),
    )


@console_view(VIEW)
def tabs(request: ConsoleRequest, repository: str | None = None) -> HttpResponse:
    """The tabs with their counts. They are a separate request, so that counting never delays the rows."""
    form = InstanceFilter(request.GET)
    shown = _tabs(repository)
    counts: Sequence[queries.TabCount | None] = [None] * len(shown)
    with source_of(repository) as source:
        if form.is_valid():
            counts = source.tab_counts(form.search, [statuses for _, statuses in shown.values()])
    counted = [(key, label, count) for (key, (label, _)), count in zip(shown.items(), counts, strict=True)]
    return page(request, "parts/tabs", "instances", form=form, tabs=counted, limit=queries.COUNT_LIMIT, counted=True)


def _tabs(repository: str | None) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Spring Batch has no undo."""
    return {key: tab for key, tab in TABS.items() if not (repository and key == "undone")}


@console_view(VIEW)
@reading_once()
def instance_page(request: ConsoleRequest, instance_id: int) -> HttpResponse:
    detail = queries.instance_detail(instance_id)
    row = detail.row
    step = request.GET.get("step", "")
    latest = detail.attempts[0]
    history = detail.timeline(id_in_address(request, "before"))
    attempts = [*detail.attempts, *history.attempts]
    logged = next((each for each in attempts if str(each.number) == request.GET.get("log")), latest)
    balance = balance_of_tree(detail.tree, SECONDS_TO_COUNT)
    family = balance.with_descendants()
    shown = detail.manifest or detail.input
    input_balance = next((each for each in family if shown and each.instance == shown.pk), None)
    restart_refusal = None
    if detail.restart_refusal:
        restart_refusal = refusal_html(detail.restart_refusal, with_links=may_here(request, OPERATE))
    return page(
        request,
        "instance",
        "instances",
        detail=detail,
        row=row,
        latest=latest,
        identity=shown_parameters(detail.job, detail.identity),
        options=shown_parameters(detail.job, latest.options),
        headline=headline(detail),
        **origin_of(detail, history.actions),
        restart_label=restart_label(detail),
        restart_refusal=restart_refusal,
        balance=balance,
        input_balance=input_balance,
        chain=_chain(input_balance),
        balances=[each for each in family if each.steps],
        has_changes=any(step.amended or step.row_changes for each in family for step in each.steps),
        effect_of_stop=queries.effect_of_stop(detail.tree.root) if row.live else "",
        drawing=_drawing(detail),
        **_files(request, detail),
        **_mending(detail),
        **_approving(request, detail),
        log={"attempt": logged, "step": step, "lines": detail.log(logged, step)},
        timeline=[
            (attempt, shown_parameters(detail.job, attempt.options) if attempt else [], action)
            for attempt, action in timeline(history.attempts, history.actions)
        ],
        older=history.older,
    )


def _files(request: ConsoleRequest, detail: queries.InstanceDetail) -> dict[str, Any]:
    if request.GET.get("files") == "all":
        return {"files": queries.files_of(detail.tree)}
    found = queries.files_of(detail.tree, SHOWN_FILES + 1)
    return {"files": found[:SHOWN_FILES], "has_more_files": len(found) > SHOWN_FILES}


def _mending(detail: queries.InstanceDetail) -> dict[str, Any]:
    offers = mend_offers(detail.tree, detail.rejects) if detail.rejects else []
    return {
        "mend_offers": [(each, refusal_html(each.refusal) if each.refusal else None) for each in offers],
        "mended_rejects": {reject for each in offers for reject in each.mended_rejects},
    }


def _approving(request: ConsoleRequest, detail: queries.InstanceDetail) -> dict[str, Any]:
    shown = []
    for asked in detail.approvals:
        job = find_job(asked.instance.job_name)
        shown.append((asked, shown_parameters(job, asked.parameters), shown_parameters(job, asked.files)))
    askers = [name for asked in detail.approvals for name in asked.asked_by]
    return {
        "approvals": shown,
        "can_approve": may_here(request, Right.APPROVE),
        "is_asker": approvals.is_asker(request.user.get_username(), askers),
    }


def _chain(balance: Balance | None) -> list[tuple[ChainLink, str]]:
    """Each manifest of a chain of corrections, with its status unless it has an undo."""
    if balance is None or len(balance.chain) < 2:
        return []
    rows = queries.rows_of_relatives(link.instance for link in balance.chain)
    return [(link, rows[link.instance].state if rows[link.instance].undo else link.status) for link in balance.chain]


def _drawing(detail: queries.InstanceDetail) -> flow_graph.Drawing | None:
    if detail.job is None or detail.as_undo or not detail.totals:
        return None
    states = {}
    for step in detail.totals:
        is_lost = step.status == Status.STARTED and detail.row.state == queries.WORKER_LOST
        states[step.name] = queries.WORKER_LOST if is_lost else step.status
    return flow_graph.draw(detail.job.flow, states)
