"""Walks every address as an outsider. An insider must find the marker at each, or the walk would prove nothing."""

import io
import json
import os
import re
import zipfile
from dataclasses import replace
from urllib.parse import urlencode, urlsplit

import pytest
from django import forms
from django.apps import apps
from django.contrib import admin
from django.db import connection
from django.urls import URLResolver, get_resolver, reverse
from django.utils import timezone

from batchadmin import Approval, ExternalStep, Job, Schedule, TaskStep, conf, launch, models, operations, register
from batchadmin.console.api import reading
from batchadmin.console.views.undoing import UndoPreviewWork
from batchadmin.definition.registry import get_job
from batchadmin.engine.delivery import sending
from batchadmin.operations.schedules import SCHEDULE_OPERATIONS
from batchadmin.repository import actions, bulk_reports, launch_checks, saved_layouts
from batchadmin.testing import run_job
from jobs.models import Receipt
from tests.support import BY_ID, TESTER, reader_of, receipt
from tests.teams.support import importer, parent_of, with_token

MARKER = "zq7secret"  # in the name of the team and its jobs, and in its ids, records, errors, notes and files
JOB = f"{MARKER}_import"
SCHEDULED_JOB = f"{MARKER}_nightly"
SOUGHT = MARKER[:3]  # pages repeat what was typed, so a search is for less than the marker
KEY = "R2"
REPOSITORY = "zq8ledger"  # an insider has it at the top of every page, so it cannot be the marker

# These show no job's data to anyone.
WITHOUT_DATA = {
    "batchadmin:health",
    "batchadmin:metrics",  # it needs its own token, and then covers all teams
    "admin:index",
    "admin:app_list",
}
# These give only numbers, which tests of their own compare.
ONLY_NUMBERS = {"batchadmin:tabs", "batchadmin:spring-tabs"}
# Nobody may add, change or delete a row. A row's history is only a title.
UNUSED_ADMIN_PAGE = re.compile(r"admin:batchadmin_\w+_(add|delete|history)")


def patterns_in(resolver, namespace="", arguments=()):
    for each in resolver.url_patterns:
        own = (*arguments, *each.pattern.regex.groupindex)
        if isinstance(each, URLResolver):
            yield from patterns_in(each, each.namespace or namespace, own)
        else:
            yield namespace, each, own


def our_patterns():
    """By name, with their arguments."""
    found = {}
    for namespace, pattern, arguments in patterns_in(get_resolver()):
        name = pattern.name or ""
        if namespace == "batchadmin" and pattern.callback is not reading.unknown:
            assert name, f"name {pattern}, so that it can be walked"
        is_of_admin = name.startswith("batchadmin_") or name in ("index", "app_list", "autocomplete")
        if (namespace == "batchadmin" and name) or (namespace == "admin" and is_of_admin):
            found[f"{namespace}:{name}"] = arguments
    return found


def fail(run):
    raise RuntimeError(f"{MARKER} went wrong")


def make_schedule():
    """It is paused, and has a problem, a skipped day and a missing one."""
    schedule = Schedule("0 2 * * *", parameter="day")
    steps = [TaskStep("fail", fail)]
    register(Job(SCHEDULED_JOB, identity={"day": forms.DateField()}, steps=steps, schedule=schedule, team=MARKER))
    for name in ("pause", "skip"):
        SCHEDULE_OPERATIONS[name].perform(SCHEDULED_JOB, TESTER, {"first": "2020-06-01", "reason": MARKER})
    models.ScheduleState.objects.update(problem=MARKER)
    models.Slot.objects.create(job_name=SCHEDULED_JOB, key="2020-06-02", state="given up", note=MARKER)


def make_history(csv_file):
    """Something of every kind. Returns the ids of a failed parent and of a completed import with a reject."""

    def run(job, name, *lines, **options):
        source = csv_file(*lines, name=f"{MARKER}-{name}.csv")
        return launch(job, manifest_id=f"{MARKER}-{name}", source=source, keep_source=True, **options)

    attach = TaskStep("attach", lambda run: run.attach(MARKER.encode(), f"{MARKER}.txt"))
    job = importer(JOB, attach, team=MARKER, takes_mended_rejects=True)
    loaded = run(job, "a", receipt(1) + MARKER, receipt(2, "1.005") + MARKER, max_rejects=1)
    run(job, "b", receipt(3))
    corrected = run(job, "c", receipt(3, "9.00"), corrects=f"{MARKER}-b", amend=True)
    operations.undo(corrected.instance, reason=MARKER)
    shared_child = importer("shared_child", TaskStep("fail", fail))
    run(parent_of(shared_child, f"{MARKER}_parent", team=MARKER), "d", receipt(4))
    run(shared_child, "e", receipt(4), receipt(5), corrects=f"{MARKER}-d")
    failed = run(f"{MARKER}_parent", "f", receipt(6))
    send = ExternalStep("send", reader=reader_of([MARKER]), key=str, call=lambda *arguments: None)
    launch(Job(f"{MARKER}_release", steps=[send, Approval("release")], team=MARKER))
    run_job(replace(get_job("shared_out"), name=f"{MARKER}_parts", team=MARKER))

    make_schedule()
    saved_layouts.save(shared_child, MARKER, MARKER, {"separator": ";"}, [MARKER], TESTER)
    actions.record(f"{JOB} {MARKER}", "launch", actions.Actor(MARKER, "console"), MARKER, refused=True)
    actions.record(f"{actions.spring_subject(REPOSITORY)}job instance 1", "stop", TESTER, MARKER, team=MARKER)
    models.Delivery.objects.create(alert=models.Alert.objects.first(), channel="gone", state="undelivered")
    models.SyncMark.objects.create(table=MARKER, key=MARKER)
    step = models.StepExecution.objects.filter(job_execution=loaded.execution).first()
    models.Lease.objects.create(execution_id=loaded.execution, expires_at=timezone.now())
    models.PartitionLease.objects.create(step=step, under=0, expires_at=timezone.now())
    models.JobContextVersion.objects.create(step=step, execution_id=loaded.execution, number=1, text="{}")
    models.Export.objects.create(instance_id=loaded.instance, sha256="0" * 64, escapes_formulas=True)
    return failed.instance, loaded.instance


def repository_url(tmp_path):
    """Our own six tables do for Spring Batch's. Without PostgreSQL, an insider is told that it cannot be reached."""
    if connection.vendor != "postgresql":
        return f"postgresql:///none?host={tmp_path}"
    return urlsplit(os.environ["DATABASE_URL"])._replace(path=connection.settings_dict["NAME"]).geturl()


def addresses_of(name, arguments, values):
    """Fails for an argument that it does not know."""
    if name.startswith("admin:batchadmin_") and "object_id" in arguments:
        model = apps.get_model("batchadmin", name.split("_")[1])
        assert model.objects.exists(), f"give {model.__name__} a row in make_history"
        return [reverse(name, args=[pk]) for pk in model.objects.order_by("pk").values_list("pk", flat=True)[:3]]
    if name == "admin:batchadmin_jobinstance_operate":
        return [reverse(name, args=["restart"])]
    choices = [{}]
    for argument in arguments:
        choices = [{**chosen, argument: value} for chosen in choices for value in values[argument]]
    return [reverse(name, kwargs=chosen) for chosen in choices]


def text_of(response):
    body = b"".join(response.streaming_content) if response.streaming else response.content
    if body.startswith(b"PK"):
        workbook = zipfile.ZipFile(io.BytesIO(body))
        body = b"".join(map(workbook.read, workbook.namelist()))
    return f"{response.headers} {body.decode(errors='replace')}"


def every_row():
    tables = [Receipt, *apps.get_app_config("batchadmin").get_models()]
    tables.remove(models.ApiToken)  # it notes when it was last used
    return json.dumps({each.__name__: list(each.objects.order_by("pk").values()) for each in tables}, default=repr)


@pytest.mark.usefixtures("no_workers")
def test_an_outsider_finds_nothing_and_changes_nothing(member, csv_file, settings, tmp_path, monkeypatch, admin_client):
    monkeypatch.setattr(sending, "start", lambda *arguments: None)
    settings.BATCHADMIN_SPRING = {REPOSITORY: {"url": repository_url(tmp_path), "time_zone": "UTC", "TEAM": MARKER}}
    failed, loaded = make_history(csv_file)
    importer("sales_import", team="sales")
    outsider = member("Operator", "Approver", "sales Operator", "sales Approver")
    insider = member(f"{MARKER} Operator", f"{MARKER} Approver")
    for client in (outsider, insider):
        with_token(client)
    models.Action.objects.filter(name="token").delete()  # so that every row that is left is the team's
    report = bulk_reports.create("restart", MARKER, [(failed, False, MARKER)])
    check = launch_checks.create(JOB, insider.user.username, UndoPreviewWork(instance_id=loaded, draft={}).as_data())
    values = {
        "instance_id": [loaded, failed, failed + 1],
        "name": [JOB, SCHEDULED_JOB],
        "listing": ["accepted", "rejected"],
        "key": ["input", str(models.Output.objects.first().pk)],
        "check_id": [check.pk],
        "delivery_id": [models.Delivery.objects.get().pk],
        "repository": [REPOSITORY],
        "action": ["stop"],
        "app_label": ["batchadmin"],
    }
    selection = {"action": "restart", "selected": f"{failed}:1", "id": failed, "_selected_action": failed}
    queries = {
        "batchadmin:instances": [{"q": SOUGHT}, {"q": f"#{failed}"}, {"job": "shared_child"}, {"status": "undone"}],
        "batchadmin:api-instances": [{"q": SOUGHT}, {"job": "shared_child"}],
        "batchadmin:manifests": [{"q": SOUGHT}, {"key": KEY}, {"key": "R3"}],
        "batchadmin:audit": [{"actor": SOUGHT}, {"instance": failed}, {"job": "shared_child"}, {"refused": "on"}],
        "batchadmin:job": [{"month": "2020-06"}],
        "batchadmin:slots": [{"at": "2020-06-01"}, {"state": "missing"}],
        "batchadmin:backfill-preview": [{"first": "2020-06-02"}],
        "batchadmin:api-schedule": [{"first": "2020-06-01", "last": "2020-06-02"}],
        "batchadmin:bulk": [selection, {"action": "restart", "matching": "on"}, {"result": report.pk}],
        "admin:batchadmin_jobinstance_operate": [{"id": failed}],
        "admin:autocomplete": [
            {"app_label": "batchadmin", "model_name": "action", "field_name": "instance"},
            {"app_label": "batchadmin", "model_name": "manifest", "field_name": "corrects"},
        ],
    }
    form = selection | {"reason": "x", "note": "x", "confirmed": "on", ":launch": "", f":attempt-{failed}": 1}
    form["first"] = "2020-06-02"
    patterns = our_patterns()
    addresses = {name: addresses_of(name, arguments, values) for name, arguments in patterns.items()}
    assert {f"admin:batchadmin_{each._meta.model_name}_change" for each in admin_tables()} <= addresses.keys()

    def texts(client, name, method):
        searches = [{"q": SOUGHT}, {"instance": loaded}] if name.endswith("_changelist") else queries.get(name, [])
        for address in addresses[name]:
            for query in [{}, *searches] if method == "GET" else [{}]:
                if method == "GET":
                    response = client.get(address, query, follow=True)
                elif name.startswith("batchadmin:api-"):
                    response = client.post(address, {}, "application/json")
                else:
                    response = client.post(f"{address}?{urlencode(searches[0] if searches else {})}", form, follow=True)
                yield address, response.status_code, text_of(response)

    before = every_row()
    link = re.compile(r'(?<!These belong to <a )href="/(instances|admin/batchadmin/\w+)/\d')  # that one was typed
    for name in addresses:
        for method in ("GET", "POST"):
            for address, status, text in texts(outsider, name, method):
                if {"instance_id", "name", "repository"} & set(patterns[name]) and "admin" not in address:
                    assert status in (404, 405), f"{method} {address}"
                    text = text.replace(f"named '{JOB}'", "")  # an answer may repeat the name that was asked for
                    text = text.replace(f"named '{SCHEDULED_JOB}'", "").replace(f"named '{REPOSITORY}'", "")
                assert "scheduler is running" not in text, f"{method} {address}"
                assert MARKER not in text and REPOSITORY not in text and not link.search(text), f"{method} {address}"
    assert every_row() == before

    # A table whose rows lead to no team is shown only to those who see every team.
    of_no_team = re.compile(r"admin:batchadmin_(bulkreport|syncmark)_")
    unproven = [name for name in addresses if name not in WITHOUT_DATA | ONLY_NUMBERS]
    unproven = [name for name in unproven if not UNUSED_ADMIN_PAGE.fullmatch(name)]
    for method in ("GET", "POST"):
        for name in list(unproven):
            client = admin_client if of_no_team.match(name) else insider
            # The API answers an operation with little but its outcome, so there it is enough to be let in.
            needs_marker = method == "GET" or not name.startswith("batchadmin:api-")
            answers = [text for _, status, text in texts(client, name, method) if status not in (401, 403, 404, 405)]
            has_rows = name.endswith("_changelist") and any(map(link.search, answers))  # some show only ids
            marker = REPOSITORY if "repository" in patterns[name] else MARKER
            if has_rows or any(marker in text or not needs_marker for text in answers):
                unproven.remove(name)
    assert not unproven, f"give an insider something to find at {unproven}"


def make_neighbours(run, bad_third):
    """Instances without a team that each meet one of the team's. They share a table, so no record has the marker."""
    skipping = importer("skipping", manifest=replace(BY_ID, same_bytes="skip"))
    in_turn = importer("in_turn", serial=True)
    for child in (skipping, in_turn):
        parent_of(child, f"{MARKER}_{child.name}", team=MARKER)
    overtaken = launch(in_turn, manifest_id="overtaken", source=bad_third).instance
    run(f"{MARKER}_in_turn", f"{MARKER}-a", 11)
    built_upon = run(skipping, "built-upon", 21).instance
    run(f"{MARKER}_skipping", f"{MARKER}-b", 21, 22)
    skipped = run(skipping, "skipped", 21, 22).instance
    return overtaken, built_upon, skipped


@pytest.mark.usefixtures("no_workers")
def test_an_outsiders_own_instances_do_not_name_the_teams_that_they_meet(member, run, bad_third, csv_file):
    overtaken, built_upon, skipped = own = make_neighbours(run, bad_third)
    outsider = with_token(member("Operator"))
    source = conf.read_folders()[0] / "new.csv"
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_bytes(csv_file(receipt(31), name="new.csv").read_bytes())
    form = {"manifest_id": "new", "source": str(source), "reason": "x"}
    values = {"instance_id": own, "listing": ["accepted", "rejected"], "key": ["input"], "check_id": [1]}
    patterns = our_patterns()
    of_instances = [
        address
        for name, arguments in patterns.items()
        if "instance_id" in arguments and "repository" not in arguments
        for address in addresses_of(name, arguments, values)
    ]
    of_admin = [f"/admin/batchadmin/{table}/{each}/change/" for table in ("jobinstance", "manifest") for each in own]
    lists = [reverse(name) for name, arguments in patterns.items() if not arguments]

    seen = [(address, text_of(outsider.get(address, follow=True))) for address in [*of_instances, *of_admin]]
    for earlier in ("overtaken", "built-upon", "skipped"):
        address = f"/api/jobs/{'in_turn' if earlier == 'overtaken' else 'skipping'}/launch/"
        body = {"parameters": {"manifest_id": "new", "source": str(source)}, "corrects": earlier, "plan": True}
        seen.append((address, text_of(outsider.post(address, body, "application/json"))))
    for address in sorted(of_instances, key=lambda each: "abandon" in each):  # that would end the other refusals
        if address.startswith("/api/"):
            response = outsider.post(address, {"reason": "x"} if "undo" in address else {}, "application/json")
        else:
            response = outsider.post(address, form, follow=True)
        seen.append((address, text_of(response)))
    seen += [(address, text_of(outsider.get(address, follow=True))) for address in lists]

    assert [address for address, text in seen if MARKER in text] == []
    assert {address for address, text in seen if "of another team" in text} >= {
        f"/instances/{overtaken}/plan/",
        f"/instances/{built_upon}/undo/preview/",
        f"/instances/{skipped}/",
        f"/instances/{skipped}/correct/",
        "/api/jobs/skipping/launch/",
        "/audit/",
    }


def admin_tables():
    return [each for each in apps.get_app_config("batchadmin").get_models() if admin.site.is_registered(each)]
