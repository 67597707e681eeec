"""The jobs of both sides, written with documented names only.

`settings.BEFORE_UPGRADE` tells the sides apart. Use it for a fault that the upgrade ends, or for an argument that
the changelog tells users to add.
"""

import os
import signal
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

from django import forms
from django.conf import settings
from django.db.models import F
from django.dispatch import receiver

from batchadmin import (
    AGAIN,
    ChunkStep,
    CsvReader,
    CsvWriter,
    Decision,
    ExternalStep,
    FileManifest,
    FileReader,
    FlowStep,
    Job,
    JobStep,
    JsonLinesReader,
    JsonLinesWriter,
    ModelWriter,
    QueryManifest,
    QuerySetReader,
    SourceField,
    Split,
    Stop,
    TargetField,
    TaskStep,
    XlsxReader,
    forward,
    register,
    signals,
)

from .models import Customer, Event, Invoice, Line, Product, Sale, Voucher


def fail_before_upgrade():
    if settings.BEFORE_UPGRADE:
        raise RuntimeError("This fault ends with the upgrade.")


def die_before_upgrade():
    if settings.BEFORE_UPGRADE:
        os.kill(os.getpid(), signal.SIGKILL)


def add_event(run, text):
    Event.objects.create(job=run.job.name, text=text)


def note_step(run):
    add_event(run, run.step)


# Files


def register_load(name, reader, writer, **arguments):
    job = Job(
        name,
        identity={"manifest_id": forms.CharField()},
        options={"source": SourceField()},
        manifest=FileManifest(id="manifest_id", source="source", same_bytes="allow"),
        steps=[ChunkStep("load", reader=reader, writer=writer, chunk_size=2, **arguments)],
    )
    return register(job)


def die_at_line_five(line, run):
    if line["number"] == 5:
        die_before_upgrade()
    return line


line_writer = ModelWriter(Line, provenance="manifest_id")

load_csv = register_load("load_csv", CsvReader(Line), line_writer)
register_load("load_json_lines", JsonLinesReader(Line), line_writer)
register_load("load_xlsx", XlsxReader(Line), line_writer)
register_load("load_in_parts", FileReader(Line), line_writer, partitions=2)
register_load("load_and_die", CsvReader(Line), line_writer, processor=die_at_line_five)
register_load("load_in_parts_and_die", CsvReader(Line), line_writer, processor=die_at_line_five, partitions=2)
load_sales = register_load("load_sales", CsvReader(Sale), ModelWriter(Sale, key="reference", provenance="manifest_id"))
register_load("load_catalogue", CsvReader(Product), ModelWriter(Product, key="sku", update=["name", "price"]))
choice_to_save = {} if settings.BEFORE_UPGRADE else {"save": True}
register_load("load_vouchers", CsvReader(Voucher), ModelWriter(Voucher, key="code", **choice_to_save))


# Querysets


def customers(run):
    return Customer.objects.filter(region=run.params["region"])


def customer_values(run):
    return customers(run).values("id", "number", "joined", "fee")


def fail_at_customer_three(customer, run):
    if customer["number"] == 3:
        fail_before_upgrade()
    return customer


def visit_each(chunk, run):
    for customer in chunk:
        if customer.number == 3:
            fail_before_upgrade()
        customer.visits += 1
        customer.save()


def visit_range(queryset, run):
    queryset.update(visits=F("visits") + 1)
    if queryset.filter(number=3).exists():
        fail_before_upgrade()


def register_visit(name, reader, writer, *, is_pinned=False, updates_rows=False, **arguments):
    job = Job(
        name,
        identity={"region": forms.CharField()},
        options={"target": TargetField()} if isinstance(writer, CsvWriter | JsonLinesWriter) else {},
        manifest=QueryManifest(id="region", rows=reader, updates_rows=updates_rows) if is_pinned else None,
        steps=[ChunkStep("visit", reader=reader, writer=writer, chunk_size=2, **arguments)],
    )
    return register(job)


def note_customers(chunk, run):
    for customer in chunk:
        add_event(run, f"customer {customer['number']}")


register_visit("backfill_ranges", QuerySetReader(customers, ranges=True), visit_range)
register_visit("backfill_by_day", QuerySetReader(customers, key=["joined", "id"]), visit_each)
register_visit("backfill_in_parts", QuerySetReader(customers), visit_each, partitions=2)
register_visit("visit_pinned", QuerySetReader(customers), visit_each, is_pinned=True, updates_rows=True)

EXPORTED = ["number", "joined", "fee"]
pinned_values = {"reader": QuerySetReader(customer_values), "processor": fail_at_customer_three, "is_pinned": True}
register_visit("note_pinned", writer=note_customers, **pinned_values)
register_visit("note_pinned_in_parts", writer=note_customers, partitions=2, **pinned_values)
register_visit("export_csv", writer=CsvWriter(EXPORTED), **pinned_values)
register_visit("export_json_lines", writer=JsonLinesWriter(EXPORTED), **pinned_values)


@receiver(signals.chunk_committed)
def stop_the_shipped_export(run, **details):
    if settings.BEFORE_UPGRADE and run.job.name == "export_receipts" and run.manifest.id == "shared-b":
        signal.raise_signal(signal.SIGTERM)


# Generators and tasks


def read_days(run, cursor):
    day = cursor["next"] if cursor else run.params["first"]
    while day <= date(2026, 1, 5):
        yield day, {"next": day + timedelta(days=1)}
        day += timedelta(days=1)


def note_days(days, run):
    for day in days:
        if day.day == 3:
            fail_before_upgrade()
        add_event(run, f"{run.partition or 'day'} {day}")
        run.context["total"] = run.context.get("total", Decimal(0)) + run.params["rate"]
    if run.partition is None:
        run.job_context["total"] = run.context["total"]


def note_total(run):
    add_event(run, f"total {run.job_context['total']!r}")


def count_to_four(run):
    run.context["count"] = run.context.get("count", 0) + 1
    add_event(run, f"count {run.context['count']}")
    if run.context["count"] == 3:
        fail_before_upgrade()
    return AGAIN if run.context["count"] < 4 else None


by_day = {"identity": {"first": forms.DateField()}, "options": {"rate": forms.DecimalField(initial=Decimal(1))}}
day_step = {"reader": read_days, "writer": note_days, "chunk_size": 2}
register(Job("generate", steps=[ChunkStep("days", **day_step), TaskStep("total", note_total)], **by_day))
register(Job("generate_in_parts", steps=[ChunkStep("days", partitions=["north", "south"], **day_step)], **by_day))
register(Job("count", steps=[TaskStep("count", count_to_four)]))


# Flows


def choose_size(run):
    """A restart that asked again would take the other branch."""
    return "LARGE" if settings.BEFORE_UPGRADE else "SMALL"


def note_step_after_upgrade(run):
    note_step(run)
    fail_before_upgrade()


register(
    Job(
        "approve",
        steps=[
            TaskStep("prepare", note_step),
            Decision("size", choose_size, on={"LARGE": Stop(), "SMALL": TaskStep("wave_through", note_step)}),
            TaskStep("pay", note_step),
        ],
    )
)
inner_flow = FlowStep("inner", [TaskStep("first", note_step), TaskStep("second", note_step_after_upgrade)])
register(Job("nest", steps=[Split("both", [TaskStep("beside", note_step), inner_flow]), TaskStep("last", note_step)]))
register(
    Job(
        "parent",
        identity={"manifest_id": forms.CharField()},
        options={"source": SourceField(), "max_rejects": forms.IntegerField(initial=0)},
        steps=[
            TaskStep("before", note_step),
            JobStep("child", load_csv, parameters=forward("manifest_id", "source", "max_rejects")),
            TaskStep("after", note_step),
        ],
    )
)


def fail_if_asked(run):
    if run.params["fails_first"]:
        fail_before_upgrade()


def lines_of_books(run):
    return {"manifest_id": f"{run.params['manifest_id']}-lines", "source": run.params["lines"]}


register(
    Job(
        "close_books",
        identity={"manifest_id": forms.CharField()},
        options={"source": SourceField(), "lines": SourceField(), "fails_first": forms.BooleanField(required=False)},
        steps=[
            TaskStep("open", fail_if_asked),
            JobStep("sales", load_sales, parameters=forward("manifest_id", "source")),
            JobStep("lines", load_csv, parameters=lines_of_books),
        ],
    )
)


# Outside calls


def charge(customer, idempotency_key, run):
    """The payment service is a file for each region, with a line for each charge that reached it."""
    fault = run.params["fault"] if customer.number == 3 else None
    if fault == "die-before-the-charge":
        die_before_upgrade()
    with Path(f"{customer.region}.charges").open("a") as service:
        service.write(f"{customer.number} {idempotency_key}\n")
    if fault == "lose-the-answer":
        fail_before_upgrade()
    return f"ch_{customer.number}"


def invoice(customer, charge_id, run):
    if customer.number == 3 and run.params["fault"] == "fail-to-record":
        fail_before_upgrade()
    Invoice.objects.create(customer=customer, amount=customer.fee, charge_id=charge_id)


billed = QuerySetReader(customers)
register(
    Job(
        "bill",
        identity={"billing_id": forms.CharField(), "region": forms.CharField()},
        options={"fault": forms.CharField(required=False)},
        manifest=QueryManifest(id="billing_id", rows=billed, membership_only=True),
        steps=[ExternalStep("charge", reader=billed, call=charge, record=invoice)],
    )
)
