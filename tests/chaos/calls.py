"""Calls to a payment service. Its ledger is a file, which no rollback takes back."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from uuid import uuid4

from django import forms
from django.conf import settings

from batchadmin import CsvReader, ExternalStep, FileManifest, Job, QuerySetReader, SourceField, register
from batchadmin.models import Intent, Reject
from tests.chaos.rounds import Rounds, Scenario
from tests.chaos.workers import FAILED, NEEDS_A_PERSON, FatalCommit
from tests.sandbox.models import StockItem, StockMovement

LEDGER = settings.BATCHADMIN_HOME / "ledger"
LOSE_THE_REQUEST = settings.BATCHADMIN_HOME / "lose-the-request"
LOSE_THE_REPLY = settings.BATCHADMIN_HOME / "lose-the-reply"
SECONDS_EACH_WAY = 0.004

PRICES = {f"S{number:02}": Decimal(f"{number}.10") for number in range(1, 25)}
DECLINED = {"S07", "S19"}


class Declined(Exception):
    pass


@dataclass(frozen=True)
class Call:
    idempotency_key: str
    sku: str
    price: str
    charge_id: str


def ledger():
    """Each call that the service has accepted, repeats included."""
    return [Call(*line.split()) for line in LEDGER.read_text().splitlines()]


def travel(order_to_lose_it):
    time.sleep(SECONDS_EACH_WAY)
    with suppress(FileNotFoundError):
        order_to_lose_it.unlink()
        raise TimeoutError("The payment service did not answer.")


def charge(item, idempotency_key, run):
    """The service, which answers a key that it knows with that key's first charge."""
    travel(LOSE_THE_REQUEST)
    if item["sku"] in DECLINED:
        raise Declined(item["sku"])
    charge_id = charge_id_of(idempotency_key) or uuid4().hex
    with LEDGER.open("a") as file:
        file.write(f"{idempotency_key} {item['sku']} {item['price']} {charge_id}\n")
    travel(LOSE_THE_REPLY)
    return charge_id


def charge_id_of(idempotency_key):
    return next((call.charge_id for call in ledger() if call.idempotency_key == idempotency_key), None)


def invoice(item, charge_id, run):
    """The table has no key, so a second invoice shows."""
    StockMovement.objects.create(sku=item["sku"], price=item["price"], manifest_id=charge_id)


def _step(reader, **options):
    return ExternalStep("charge", reader=reader, call=charge, record=invoice, skip=Declined, **options)


once = register(
    Job(
        "charge_once",
        identity={"manifest_id": forms.CharField()},
        options={"source": SourceField()},
        manifest=FileManifest("manifest_id", "source"),
        steps=[_step(CsvReader(StockItem), key=lambda item: item["sku"])],
    )
)
repeatable = register(
    Job(
        "charge_repeatably",
        identity=once.identity,
        steps=[_step(QuerySetReader(StockItem.objects.values("id", "sku", "price")), repeatable=True)],
    )
)


class Calls(Rounds):
    waiting_codes = (NEEDS_A_PERSON,)
    may_be_abandoned = False  # a call that was made and never recorded is then rightly a gap in the report

    def scenarios(self):
        source = self.home / "charges.csv"
        source.write_text("sku,price,manifest_id\n" + "".join(f"{sku},{price},A\n" for sku, price in PRICES.items()))
        parameters = ["manifest_id=A", f"max_rejects={len(DECLINED)}"]
        return [
            Scenario("calls that must not be repeated", ["runjob", once.name, *parameters, f"source={source}"]),
            Scenario("calls that may be repeated", ["runjob", repeatable.name, *parameters]),
        ]

    def own_faults(self):
        return {
            "outside call that times out before its effect": lambda: self.time_out(LOSE_THE_REQUEST),
            "outside call that times out after its effect": lambda: self.time_out(LOSE_THE_REPLY),
        }

    def aimed_kills(self):
        yield FatalCommit(Intent.objects.exists, goes_through=True)  # announced, and not made
        yield FatalCommit(lambda: len(ledger()) == 1, goes_through=False)  # made, and its result lost
        calls = len(ledger())
        yield FatalCommit(lambda: len(ledger()) > calls, goes_through=True)  # its result stored, and not recorded
        invoices = StockMovement.objects.count()
        yield FatalCommit(lambda: StockMovement.objects.count() > invoices, goes_through=False)

    def reset(self):
        super().reset()
        LEDGER.write_text("")
        StockItem.objects.bulk_create(StockItem(sku=sku, price=price) for sku, price in PRICES.items())

    def time_out(self, order):
        order.touch()
        code = self.launch().finish()
        has_struck = not order.exists()
        order.unlink(missing_ok=True)
        self.require(not has_struck or code == FAILED, f"a run whose call timed out exited with {code}")
        return has_struck

    def play_the_people(self):
        for unknown in self.unknown_outcomes():
            self.require(self.scenario.job == once.name, "a repeatable call was left to a person")
            if self.chance.random() < 0.3:
                calls = ledger()
                is_refused = self.launch().finish() == NEEDS_A_PERSON and ledger() == calls
                self.require(is_refused, "a run went on although an outcome was unknown")
            if charge_id := charge_id_of(unknown["idempotency_key"]):
                self.settle(unknown, "happened", "--result", charge_id)
                self.events["unknown calls that had happened"] += 1
            else:
                self.settle(unknown, "not-happened")
                self.events["unknown calls that had not happened"] += 1

    def check_so_far(self):
        calls = ledger()
        if self.scenario.job == repeatable.name:
            calls = set(calls)  # a repeat must have the key and the values of the first call
        twice = [sku for sku, count in Counter(call.sku for call in calls).items() if count > 1]
        self.require(not twice, f"the service was called twice for {twice}")

    def check_result(self):
        self.check_so_far()
        charges = sorted({(call.sku, Decimal(call.price), call.charge_id) for call in ledger()})
        due = [(sku, price) for sku, price in PRICES.items() if sku not in DECLINED]
        self.require(
            [(sku, price) for sku, price, _ in charges] == due, "the ledger lacks a charge, or has a wrong one"
        )
        invoices = sorted(StockMovement.objects.values_list("sku", "price", "manifest_id"))
        self.require(invoices == charges, "the invoices differ from the ledger")
        self.require(Reject.objects.count() == len(DECLINED), "the rejects are not the declined charges")
        self.events["repeatable calls that were repeated"] += len(ledger()) - len(charges)
