import json
import os
import signal
from dataclasses import replace
from operator import itemgetter
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
from django import forms
from django.db import connection

from batchadmin import (
    CorrectionRefused,
    CsvReader,
    ExternalStep,
    GiveUp,
    InvalidJobDefinition,
    JobStep,
    ManifestMismatch,
    OutcomeUnknown,
    QueryManifest,
    QuerySetReader,
    Retry,
    forward,
    launch,
    operations,
)
from batchadmin.definition import registry
from batchadmin.models import Action, Intent
from batchadmin.queries import instance_list
from batchadmin.reconciliation.balance import balance_of
from batchadmin.repository import external_calls
from batchadmin.testing import assert_restartable, fail_at
from tests.how_to import how_to, in_a_process, kill_9_until_done, serving
from tests.sandbox.models import Sale
from tests.shop.models import Customer, Invoice
from tests.support import TESTER, counts, file_job, make_job, reader_of

pytestmark = pytest.mark.django_db(transaction=True)

MAY = {"billing_id": "MAY", "month": "2026-05-01"}


class Service:
    """It takes every request for a new charge, whatever its key, so that a second call shows."""

    class Declined(Exception):
        pass

    def __init__(self):
        self.charges, self.declines, self.after = [], set(), lambda customer: None

    def answer(self, query):
        if int(query["customer"]) in self.declines:
            return 402, {}, None
        self.charges.append((int(query["customer"]), query["amount"], query["key"]))
        return 200, {}, f"ch_{query['customer']}"

    def charge(self, customer, amount, key):
        try:
            with urlopen(f"{self.url}?{urlencode({'customer': customer, 'amount': amount, 'key': key})}") as response:
                charge_id = json.load(response)
        except HTTPError:
            raise self.Declined("The card was declined.") from None
        self.after(customer)
        return charge_id

    def look_up(self, key):
        return next((f"ch_{customer}" for customer, _, used in self.charges if used == key), None)

    @property
    def charged(self):
        return [customer for customer, *_ in self.charges]

    def time_out_after(self, unlucky):
        def after(customer):
            if customer == unlucky:
                self.after = lambda customer: None
                raise TimeoutError

        self.after = after


@pytest.fixture
def service():
    Customer.objects.bulk_create(Customer(pk=number, active=number != 9) for number in (1, 2, 3, 4, 9))
    service = Service()
    with serving(service.answer) as service.url:
        service.page = how_to("billing", payments=service)
        yield service


def invoices():
    return list(Invoice.objects.order_by("customer").values_list("customer", "charge_id"))


ALL = [(number, f"ch_{number}") for number in (1, 2, 3, 4)]


@pytest.mark.sqlite_only
def test_no_interruption_brings_a_second_charge(service):
    checks = {"observe": lambda: service.charges, "reset": service.charges.clear}
    assert assert_restartable("bill", MAY, settle=service.look_up, **checks) == 12
    with pytest.raises(AssertionError, match="the restart failed") as failure:
        assert_restartable("bill", MAY, **checks)
    assert isinstance(failure.value.__cause__, OutcomeUnknown)


@pytest.mark.parametrize("survives", [1, 2, 3])
def test_nor_does_kill_9(service, survives):
    def settle():
        operations.recover(TESTER)
        for intent in external_calls.unknown():
            operations.settle(
                intent.instance_id,
                intent.key,
                TESTER,
                happened=True,
                result=service.look_up(intent.idempotency_key),
                reason="Seen.",
            )

    assert kill_9_until_done(lambda: launch("bill", **MAY), survives, settle) >= 3
    assert (service.charged, invoices()) == ([1, 2, 3, 4], ALL)


def test_a_worker_killed_in_a_call_leaves_it_for_an_operator_in_the_console(service, console):
    service.after = lambda customer: customer == 2 and os.kill(os.getpid(), signal.SIGKILL)
    assert in_a_process(lambda: launch("bill", **MAY)) == -signal.SIGKILL
    service.after = lambda customer: None
    (row,) = console.get("/").context["found"].waiting
    key, page = service.charges[-1][2], f"/instances/{row.id}/"
    assert row.state == "OUTCOME_UNKNOWN" and key in console.get(page).text
    for attempt in (MAY, MAY | {"billing_id": "MAY-2", "corrects": "MAY"}):
        with pytest.raises(OutcomeUnknown, match=key):
            launch("bill", **attempt)

    form = {"key": key, "outcome": "happened", "result": "ch_2", "reason": "Seen."}
    answers = [
        console.post(f"{page}settle/", form | extra, follow=True).text for extra in ({}, {"outcome": "not-happened"})
    ]
    assert "happened, so a restart records it" in answers[0] and "has no call for" in answers[1]
    assert (launch("bill", **MAY).status, service.charged, invoices()) == ("COMPLETED", [1, 2, 3, 4], ALL)


def test_a_call_that_did_not_happen_is_made_again_with_the_same_key(service, manage, console):
    service.time_out_after(2)
    result = launch("bill", **MAY)
    lost = service.charges.pop()
    assert result.error.type == "OutcomeUnknown" and "TimeoutError" in result.error.message
    assert manage("batch", "show", result.instance, "--json")[1]["unknown_outcomes"][0]["idempotency_key"] == lost[2]
    operations.abandon(result.instance, "Too soon", TESTER)
    assert [row.state for row in console.get("/").context["found"].waiting] == ["OUTCOME_UNKNOWN"]

    assert manage("batch", "settle", result.instance, 2, "not-happened", "--reason", "Not there.")[0] == 0
    correction = launch("bill", **MAY | {"billing_id": "MAY-2"}, corrects="MAY")
    assert (counts(correction.steps[0]), service.charges[1], invoices()) == ((4, 3, 1, 0, 0), lost, ALL)
    assert Action.objects.get(name="settle").reason == "Not there."
    launch("bill", billing_id="JUNE", month="2026-06-01")
    assert len({key for *_, key in service.charges}) == 8


def test_attention_copes_with_a_call_that_is_settled_while_the_page_is_made(service, console, monkeypatch):
    service.time_out_after(2)
    result = launch("bill", **MAY)
    operations.abandon(result.instance, "Too soon", TESTER)
    read_calls = instance_list.calls_in_doubt

    def settle_and_read(instance_ids):
        if result.instance in instance_ids:
            Intent.objects.filter(state=Intent.State.PENDING).update(state=Intent.State.NOT_DONE)
        return read_calls(instance_ids)

    monkeypatch.setattr(instance_list, "calls_in_doubt", settle_and_read)
    assert console.get("/").context["found"].waiting == []


def test_the_call_is_made_outside_any_transaction_and_a_decline_is_a_reject(service):
    inside = []
    service.declines, service.after = {3}, lambda customer: inside.append(connection.in_atomic_block)
    assert launch("bill", **MAY).error.type == "SkipLimitExceeded"
    assert (launch("bill", **MAY, max_rejects=1).status, service.charged, inside) == (
        "COMPLETED",
        [1, 2, 4],
        [False] * 3,
    )


def test_an_edit_blocks_nothing_and_is_billed_but_leaving_needs_a_correction(service):
    service.after = lambda customer: Customer.objects.filter(pk=2).update(fee=20)
    with fail_at("charge", record=3):
        launch("bill", **MAY)
    Customer.objects.filter(pk=4).update(active=False)
    with pytest.raises(ManifestMismatch):
        launch("bill", **MAY)
    Customer.objects.filter(pk__lt=9).update(active=True, email="changed")
    assert launch("bill", **MAY).status == "COMPLETED"
    assert [amount for _, amount, _ in service.charges] == ["10.00", "20.00", "10.00", "10.00"]


@pytest.mark.sqlite_only
def test_a_call_that_is_safe_to_repeat_needs_no_operator(service):
    step = ExternalStep(
        "charge",
        reader=service.page.customers,
        call=service.page.charge,
        repeatable=True,
        retry=Retry(TimeoutError, delay=0),
    )
    service.time_out_after(2)
    assert (launch(make_job(step)).status, service.charged) == ("COMPLETED", [1, 2, 2, 3, 4])
    assert service.charges[1] == service.charges[2]
    assert (
        assert_restartable(make_job(step), observe=lambda: sorted(set(service.charges)), reset=service.charges.clear)
        == 12
    )


def test_a_page_of_records_and_a_repeated_key_are_each_called_once():
    calls = []
    step = ExternalStep(
        "send",
        reader=lambda run, cursor: ((item, None) for item in "aba"),
        key=str,
        call=lambda item, key, run: calls.append(item),
    )
    with fail_at("send", chunk=1):
        launch(job := make_job(step))
    assert (counts(launch(job).steps[0]), calls) == ((3, 2, 1, 0, 0), ["a", "b"])


def test_a_child_without_a_manifest_keeps_its_keys_when_its_parent_is_corrected(csv_file):
    calls = []
    step = ExternalStep("send", reader=reader_of("ab"), key=str, call=lambda item, key, run: calls.append(item))
    child = make_job(step, identity={"manifest_id": forms.CharField()})
    parent = file_job(JobStep("child", child, parameters=forward("manifest_id")))
    launch(parent, source=csv_file())
    assert (launch(parent, manifest_id="N", corrects="M", source=csv_file("x")).status, calls) == (
        "COMPLETED",
        ["a", "b"],
    )


def test_a_charged_record_that_leaves_an_unpinned_input_is_an_alarm(service):
    job = make_job(
        ExternalStep("charge", reader=QuerySetReader(Customer.objects.filter(active=True)), call=service.page.charge)
    )
    with fail_at("charge", record=2):
        launch(job)
    Customer.objects.filter(pk=2).update(active=False)
    assert "1 calls" in balance_of(launch(job).instance).steps[0].gaps[0]
    assert Intent.objects.get(state="done").result == '"ch_2"'


@pytest.mark.parametrize("arguments", [{"retry": Retry(OSError), "key": str}, {}])
def test_an_unsafe_definition_is_refused(arguments):
    with pytest.raises(InvalidJobDefinition):
        ExternalStep("send", reader=reader_of("ab"), call=print, **arguments)


@pytest.mark.parametrize("route", [GiveUp, lambda step: step])
def test_no_fallback_runs_while_a_call_is_unrecorded(service, route):
    arguments = {"reader": service.page.customers, "call": service.page.charge}
    service.time_out_after(1)
    job = make_job(ExternalStep("a", on={"FAILED": route(ExternalStep("b", **arguments))}, **arguments))
    assert (launch(job).error.type, service.charged) == ("OutcomeUnknown", [1])


def test_an_edit_to_the_paging_key_brings_no_second_charge(service):
    for number, email in enumerate("amxz", 1):
        Customer.objects.filter(pk=number).update(email=email)
    service.after = lambda customer: customer == 2 and Customer.objects.filter(pk=1).update(email="p")
    reader = QuerySetReader(Customer.objects.filter(active=True), key=["email", "id"])
    launch(make_job(ExternalStep("a", reader=reader, call=service.page.charge)))
    assert service.charged == [1, 2, 3, 4]


def settle_the_second(service):
    service.time_out_after(2)
    operations.settle(launch("bill", **MAY).instance, "2", TESTER, happened=True, result="ch_2", reason="Seen.")


def test_the_invoice_has_the_amount_that_was_charged(service):
    settle_the_second(service)
    Customer.objects.filter(pk=2).update(fee=20)
    launch("bill", **MAY)
    assert (Invoice.objects.get(customer=2).amount, Customer.objects.get(pk=2).fee) == (10, 20)
    assert set(Intent.objects.values_list("sent", flat=True)) == {"{}"}


def test_saving_the_item_keeps_an_edit_that_was_made_during_the_call(service):
    def mark(customer, result, run):
        customer.email_key = result
        customer.save()

    service.after = lambda customer: Customer.objects.filter(pk=customer).update(fee=99)
    unbilled = QuerySetReader(Customer.objects.filter(active=True, email_key=None))
    job = make_job(
        ExternalStep("a", reader=unbilled, call=service.page.charge, record=mark),
        identity={"id": forms.CharField()},
        manifest=QueryManifest(id="id", rows=unbilled, membership_only=True, updates_rows=True),
    )
    assert launch(job, id="MAY").status == "COMPLETED"
    assert set(Customer.objects.filter(active=True).values_list("pk", "email_key", "fee")) == {(*x, 99) for x in ALL}


def test_a_correction_does_not_hide_a_charge_that_was_never_recorded(service):
    settle_the_second(service)
    Customer.objects.filter(pk=2).update(active=False)
    assert not balance_of(launch("bill", **MAY | {"billing_id": "MAY-2"}, corrects="MAY").instance).balanced


def test_a_correction_is_refused_once_the_step_has_another_name(service):
    launch("bill", **MAY)
    job = registry._jobs.pop("bill")
    with pytest.raises(CorrectionRefused, match="step charge"):
        renamed = replace(job, steps=[replace(job.steps[0], name="other")])
        launch(renamed, **MAY | {"billing_id": "MAY-2"}, corrects="MAY")


def test_a_repeatable_call_that_may_have_happened_never_becomes_a_reject_nor_is_forgotten():
    errors = [TimeoutError(), ConnectionRefusedError()]

    def call(item, key, run):
        raise errors.pop(0)

    step = ExternalStep("a", reader=reader_of("a"), key=str, call=call, repeatable=True, skip=ConnectionRefusedError)
    job = make_job(step)
    assert launch(job, max_rejects=1).error.type == "TimeoutError"
    assert "it says nothing of the earlier try" in launch(job, max_rejects=1).error.message
    del registry._jobs[job.name]
    result = launch(replace(job, steps=[replace(step, repeatable=False)]))
    assert (result.error.type, external_calls.unknown().count()) == ("OutcomeUnknown", 1)


@pytest.mark.parametrize("cursor", [lambda at: at + 1, lambda at: 1])
def test_one_key_with_two_amounts_is_a_conflict(cursor):
    def read(run, _):
        return (({"who": "a", "amount": amount}, cursor(at)) for at, amount in enumerate([10, 25, 10]))

    step = ExternalStep("a", reader=read, key=lambda item: item["who"], call=lambda *_: None)
    assert counts(launch(make_job(step), max_rejects=1).steps[0]) == (3, 1, 1, 0, 1)


def test_keys_are_never_taken_from_how_an_object_prints(service, monkeypatch):
    monkeypatch.setattr(Customer, "__str__", lambda customer: "the same name")
    arguments = {"reader": service.page.customers, "call": service.page.charge}
    assert "give text" in launch(make_job(ExternalStep("a", key=lambda each: [each], **arguments))).error.message
    launch(make_job(ExternalStep("a", key=lambda each: each, **arguments)))
    assert service.charged == [1, 2, 3, 4]


def test_keys_that_say_nothing_of_the_total_give_no_estimate():
    Sale.objects.bulk_create(Sale(reference=each, amount=1) for each in "abc")
    step = ExternalStep("a", reader=QuerySetReader(Sale.objects.all(), key="token"), call=lambda *_: None)
    assert counts(launch(make_job(step)).steps[0]) == (3, 3, 0, 0, 0)


@pytest.mark.parametrize("was_recorded", [True, False])
def test_a_correction_of_an_amount_that_was_paid_is_a_conflict(csv_file, was_recorded):
    paid, recorded = [], []

    def record(sale, result, run):
        assert was_recorded or run.corrected or sale["reference"] != "b"
        recorded.append(sale["amount"])

    reader = CsvReader(Sale, fields=["reference", "amount"], record_number="serial")
    call = {"key": itemgetter("reference"), "call": lambda sale, *_: paid.append(sale["amount"]), "record": record}
    job = file_job(ExternalStep("pay", reader=reader, **call))
    launch(job, source=csv_file("a,10", "b,20", header="reference,amount"))
    source = csv_file("c,30", "a,10", "b,200", header="reference,amount")
    result = launch(job, manifest_id="N", corrects="M", source=source, max_rejects=1)
    assert (counts(result.steps[0]), paid, sorted(recorded)) == ((3, 1, 1, 0, 1), [10, 20, 30], [10, 20, 30])
