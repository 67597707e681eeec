"""Each case has `leave`, which runs on the released code, and `finish`, which runs on today's.

The cases share a database, so each keeps to its own manifest ids, regions and files. Their jobs are in
`project/books/batch.py`. Chunks have two records, and most loads fail at a bad record that `max_rejects=1` gets past.
"""

import json
import re
from datetime import date

from openpyxl import Workbook

from tests.upgrade.driver import ALREADY_COMPLETE, FAILED, NEEDS_A_PERSON, STOPPED

CASES = []


def case(case_class):
    CASES.append(case_class)
    return case_class


def write_lines(site, name, numbers, bad=None):
    records = [f"{number},{'none' if number == bad else f'{number}.50'}" for number in numbers]
    return site.write(f"{name}.csv", "number,amount", *records)


def line_numbers(site, manifest_id):
    return site.values("books.Line", "number", manifest_id=manifest_id)


def whole_lines(site, manifest_id):
    return site.rows("books.Line", "number", "amount", "day", "note", manifest_id=manifest_id)


def add_customers(site, region, numbers=range(1, 7)):
    """Returns the parameter that selects them."""
    for number in numbers:
        site.create("books.Customer", region=region, number=number, joined=f"2026-01-{number:02}", fee=f"{number}.50")
    return f"region={region}"


def visits(site, region):
    return [count for _, count in site.rows("books.Customer", "number", "visits", region=region)]


def events(site, job):
    return site.values("books.Event", "text", job=job)


# Files


@case
class CompletedLoad:
    def leave(self, released):
        self.source = write_lines(released, "completed", [1, 2, 3], bad=2)
        released.runjob("load_csv", "manifest_id=completed", self.source, "max_rejects=1")

    def finish(self, today):
        today.runjob("load_csv", "manifest_id=completed", self.source, expect=ALREADY_COMPLETE)
        write_lines(today, "completed", [1, 2, 4], bad=2)
        refusal = today.runjob("load_csv", "manifest_id=completed", self.source, expect=NEEDS_A_PERSON)["error"]
        assert refusal["type"] == "ManifestMismatch"
        assert "line 4" in refusal["message"]
        write_lines(today, "completed", [1, 2, 3], bad=2)
        assert line_numbers(today, "completed") == [1, 3]


@case
class KeptFile:
    def leave(self, released):
        source = write_lines(released, "kept-file", [1, 2, 3, 4, 5], bad=4)
        result = released.runjob("load_csv", "manifest_id=kept-file", source, "keep_source=true", expect=FAILED)
        self.instance = result["instance"]
        (released.folder / "kept-file.csv").unlink()
        assert line_numbers(released, "kept-file") == [1, 2]

    def finish(self, today):
        today.batch("restart", self.instance, "max_rejects=1")
        assert line_numbers(today, "kept-file") == [1, 2, 3, 5]


@case
class WriterThatGainsSave:
    def leave(self, released):
        source = released.write("vouchers.csv", "code,amount", "a,1.50", "b,2.50", "c,none", "d,4.50")
        self.launch = ["load_vouchers", "manifest_id=vouchers", source]
        released.runjob(*self.launch, expect=FAILED)

    def finish(self, today):
        today.runjob(*self.launch, "max_rejects=1")
        assert sorted(today.values("books.Voucher", "code")) == ["D", "a", "b"]


@case
class CsvLoad:
    """Only the committed records settle the order of the dates and the decimal mark."""

    def leave(self, released):
        source = released.write(
            "csv.csv",
            "Umsätze",
            "Note;Number;Amount;Day",
            '"two\nlines";1;1.234,50;13/02/2026',
            "café;2;2,50;14/02/2026",
            "bad;3;none;01/02/2026",
            "déjà;4;1.000;02/03/2026",
            ";5;5;",
            encoding="cp1252",
        )
        self.launch = ["load_csv", "manifest_id=csv", source]
        released.runjob(*self.launch, "encoding=cp1252", expect=FAILED)
        assert line_numbers(released, "csv") == [1, 2]

    def finish(self, today):
        today.runjob(*self.launch, "max_rejects=1")
        assert whole_lines(today, "csv") == [
            (1, "1234.50", "2026-02-13", "two\nlines"),
            (2, "2.50", "2026-02-14", "café"),
            (4, "1000.00", "2026-03-02", "déjà"),
            (5, "5.00", None, ""),
        ]
        of_this_load = {"step__job_execution__job_instance__manifest__manifest_id": "csv"}
        assert today.rows("batchadmin.Reject", "record", "line", **of_this_load) == [(3, 6)]


@case
class JsonLinesLoad:
    def leave(self, released):
        source = released.write(
            "absent-keys.jsonl",
            '{"number": 1, "amount": 1.50, "note": "première"}',
            '{"amount": "2.50", "number": 2}',
            '{"number": 3}',
            '{"number": 4, "amount": 4.5, "day": "2026-01-04", "unused": [1]}',
            '{"number": 5, "amount": 5, "note": "last", "day": null}',
        )
        self.launch = ["load_json_lines", "manifest_id=json-lines", source]
        released.runjob(*self.launch, expect=FAILED)
        assert line_numbers(released, "json-lines") == [1, 2]

    def finish(self, today):
        today.runjob(*self.launch, "max_rejects=1")
        assert whole_lines(today, "json-lines") == [
            (1, "1.50", None, "première"),
            (2, "2.50", None, ""),
            (4, "4.50", "2026-01-04", ""),
            (5, "5.00", None, "last"),
        ]


@case
class XlsxLoad:
    def leave(self, released):
        workbook = Workbook()
        workbook.active.append(["January"])
        workbook.active.append(["Number", "Amount", "Day"])
        for number, amount in enumerate([1.5, 2.25, "none", 4, 5.75], start=1):
            workbook.active.append([number, amount, date(2026, 1, number)])
        workbook.save(released.folder / "book.xlsx")
        self.launch = ["load_xlsx", "manifest_id=xlsx", "source=book.xlsx"]
        released.runjob(*self.launch, expect=FAILED)
        assert line_numbers(released, "xlsx") == [1, 2]

    def finish(self, today):
        today.runjob(*self.launch, "max_rejects=1")
        assert whole_lines(today, "xlsx") == [
            (1, "1.50", "2026-01-01", ""),
            (2, "2.25", "2026-01-02", ""),
            (4, "4.00", "2026-01-04", ""),
            (5, "5.75", "2026-01-05", ""),
        ]


@case
class FilePartitions:
    def leave(self, released):
        self.launch = ["load_in_parts", "manifest_id=parts", write_lines(released, "parts", range(1, 9), bad=3)]
        released.runjob(*self.launch, expect=FAILED)
        assert line_numbers(released, "parts") == [1, 2, 5, 6, 7, 8]

    def finish(self, today):
        today.runjob(*self.launch, "max_rejects=1")
        assert line_numbers(today, "parts") == [1, 2, 4, 5, 6, 7, 8]


# Querysets


@case
class BackfillOfRanges:
    job = "backfill_ranges"
    visits_left = [1, 1, 0, 0, 0, 0]

    def leave(self, released):
        self.region = add_customers(released, self.job)
        released.runjob(self.job, self.region, expect=FAILED)
        assert visits(released, self.job) == self.visits_left

    def finish(self, today):
        add_customers(today, self.job, [7])  # beyond the bound that the first attempt stored
        today.runjob(self.job, self.region)
        assert visits(today, self.job) == [1, 1, 1, 1, 1, 1, 0]


@case
class BackfillByCompositeKey(BackfillOfRanges):
    job = "backfill_by_day"


@case
class BackfillPartitions(BackfillOfRanges):
    job = "backfill_in_parts"
    visits_left = [1, 1, 0, 1, 1, 1]


@case
class PinnedRowsThatTheJobUpdates(BackfillOfRanges):
    job = "visit_pinned"


@case
class PinnedRows:
    job = "note_pinned"
    numbers_left = [1, 2]

    def leave(self, released):
        self.region = add_customers(released, self.job)
        released.runjob(self.job, self.region, expect=FAILED)
        assert events(released, self.job) == [f"customer {number}" for number in self.numbers_left]

    def finish(self, today):
        third = {"region": self.job, "number": 3}
        today.update("books.Customer", third, fee="9.99")
        refusal = today.runjob(self.job, self.region, expect=NEEDS_A_PERSON)["error"]
        assert refusal["type"] == "ManifestMismatch"
        assert "row 3" in refusal["message"]
        today.update("books.Customer", third, fee="3.50")
        today.runjob(self.job, self.region)
        assert events(today, self.job) == [f"customer {number}" for number in range(1, 7)]


@case
class PinnedRowPartitions(PinnedRows):
    job = "note_pinned_in_parts"
    numbers_left = [1, 2, 4, 5, 6]


@case
class CsvExport:
    job = "export_csv"
    lines = [
        b"number,joined,fee\r\n",
        b"1,2026-01-01,1.50\r\n",
        b"2,2026-01-02,2.50\r\n",
        b"3,2026-01-03,3.50\r\n",
    ]

    def leave(self, released):
        self.outbox = released.folder / self.job
        self.outbox.mkdir()
        self.launch = [self.job, add_customers(released, self.job, [1, 2, 3]), f"target={self.outbox / 'customers'}"]
        released.runjob(*self.launch, expect=FAILED)
        (draft,) = self.outbox.iterdir()
        assert draft.suffix == ".partial"
        assert draft.read_bytes() == b"".join(self.lines[:-1])

    def finish(self, today):
        today.runjob(*self.launch)
        assert {path.name: path.read_bytes() for path in self.outbox.iterdir()} == {"customers": b"".join(self.lines)}


@case
class FinishedExport:
    def leave(self, released):
        given = [add_customers(released, "finished-export", [1, 2]), f"target={released.folder / 'finished.csv'}"]
        self.instance = released.runjob("export_csv", *given)["instance"]

    def finish(self, today):
        (page,) = today.pages(f"/instances/{self.instance}/")
        (address,) = re.findall(r'href="([^"]*/files/[^"]*)"', page)
        assert "finished.csv" in page
        assert today.pages(address) == ["number,joined,fee\r\n1,2026-01-01,1.50\r\n2,2026-01-02,2.50\r\n"]


@case
class JsonLinesExport(CsvExport):
    job = "export_json_lines"
    lines = [
        b'{"number":1,"joined":"2026-01-01","fee":"1.50"}\n',
        b'{"number":2,"joined":"2026-01-02","fee":"2.50"}\n',
        b'{"number":3,"joined":"2026-01-03","fee":"3.50"}\n',
    ]


# Generators, tasks and flows


@case
class Generator:
    def leave(self, released):
        released.runjob("generate", "first=2026-01-01", "rate=0.25", expect=FAILED)
        assert events(released, "generate") == ["day 2026-01-01", "day 2026-01-02"]

    def finish(self, today):
        today.runjob("generate", "first=2026-01-01")
        assert events(today, "generate") == [*(f"day 2026-01-0{day}" for day in range(1, 6)), "total Decimal('1.25')"]


@case
class ListedPartitions:
    def leave(self, released):
        released.runjob("generate_in_parts", "first=2026-01-01", expect=FAILED)
        assert events(released, "generate_in_parts") == self.days_until(2)

    def finish(self, today):
        today.runjob("generate_in_parts", "first=2026-01-01")
        assert events(today, "generate_in_parts") == self.days_until(5)

    def days_until(self, last):
        return [f"{part} 2026-01-0{day}" for part in ("north", "south") for day in range(1, last + 1)]


@case
class RepeatedTask:
    def leave(self, released):
        released.runjob("count", expect=FAILED)
        assert events(released, "count") == ["count 1", "count 2"]

    def finish(self, today):
        today.runjob("count")
        assert events(today, "count") == ["count 1", "count 2", "count 3", "count 4"]


@case
class StopTransition:
    def leave(self, released):
        released.runjob("approve", expect=STOPPED)
        assert events(released, "approve") == ["prepare"]

    def finish(self, today):
        today.runjob("approve")
        assert events(today, "approve") == ["pay", "prepare"]


@case
class SplitWithAFlowStep:
    def leave(self, released):
        released.runjob("nest", expect=FAILED)
        assert events(released, "nest") == ["beside", "first"]

    def finish(self, today):
        today.runjob("nest")
        assert events(today, "nest") == ["beside", "first", "last", "second"]


@case
class ParentAndChild:
    def leave(self, released):
        self.launch = ["parent", "manifest_id=child", write_lines(released, "child", [1, 2, 3, 4], bad=3)]
        self.child = released.runjob(*self.launch, expect=FAILED)["steps"][1]["child"]
        assert line_numbers(released, "child") == [1, 2]

    def finish(self, today):
        assert today.runjob(*self.launch, "max_rejects=1")["steps"][0]["child"] == self.child
        assert line_numbers(today, "child") == [1, 2, 4]
        assert events(today, "parent") == ["after", "before"]


@case
class ShippedCloseDay:
    """Each side has its own copy of the jobs in `jobs/`, so this also notices a change to those."""

    header = "receipt_id,store,issued_on,amount,currency,note"
    receipts = ["R1,Leeds,2026-01-01,1.50,GBP,", "R2,York,2026-01-02,2.50,GBP,", "R4,Hull,2026-01-04,4.50,EUR,late"]

    def leave(self, released):
        source = released.write("day.csv", self.header, *self.receipts[:2], "R3,,,,,", self.receipts[2])
        self.launch = ["close_day", "manifest_id=day", source, "target=closed.csv", "chunk_size=2"]
        released.runjob(*self.launch, expect=FAILED)
        assert released.values("jobs.Receipt", "receipt_id", manifest_id="day") == ["R1", "R2"]

    def finish(self, today):
        today.runjob(*self.launch, "max_rejects=1")
        assert today.values("jobs.Receipt", "receipt_id", manifest_id="day") == ["R1", "R2", "R4"]
        assert (today.folder / "closed.csv").read_text().splitlines() == [self.header, *self.receipts]


# Corrections


def write_sales(site, chain, link, amounts):
    """`amounts` is by the sale's number."""
    records = [f"{chain}-{number},{amount}" for number, amount in amounts.items()]
    return site.write(f"{chain}-{link}.csv", "reference,amount", *records)


def load_sales(site, chain, link, amounts, *options, **expected):
    source = write_sales(site, chain, link, amounts)
    return site.runjob("load_sales", f"manifest_id={chain}-{link}", source, *options, **expected)["instance"]


def sales(site, chain):
    """The amount of each, and the link of the chain that it came from."""
    rows = site.rows("books.Sale", "reference", "amount", "manifest_id", reference__startswith=f"{chain}-")
    return [(amount, manifest_id.removeprefix(f"{chain}-")) for _, amount, manifest_id in rows]


def amendments(site, instance):
    rows = site.rows(
        "batchadmin.Amendment", "kind", "key", "before", "after", step__job_execution__job_instance=instance
    )
    return [
        (kind, json.loads(before)["amount"], after and json.loads(after)["amount"]) for kind, _, before, after in rows
    ]


@case
class CompletedCorrection:
    def leave(self, released):
        load_sales(released, "keyed", "a", {1: "1.00", 2: "2.00", 3: "3.00"})
        self.correction = load_sales(
            released, "keyed", "b", {1: "1.00", 2: "2.20", 4: "4.00"}, "--corrects=keyed-a", "--amend"
        )
        assert sales(released, "keyed") == [("1.00", "a"), ("2.20", "b"), ("3.00", "a"), ("4.00", "b")]

    def finish(self, today):
        assert amendments(today, self.correction) == [("amended", "2.00", "2.20"), ("missing", "3.00", "")]
        load_sales(today, "keyed", "c", {1: "1.10", 2: "2.20", 3: "3.00", 4: "4.40"}, "--corrects=keyed-b", "--amend")
        assert sales(today, "keyed") == [("1.10", "c"), ("2.20", "b"), ("3.00", "a"), ("4.40", "c")]


@case
class HalfDoneCorrection:
    def leave(self, released):
        load_sales(released, "half", "a", {1: "1.00", 2: "2.00", 3: "3.00", 4: "4.00"})
        amounts = {1: "1.10", 2: "2.00", 9: "none", 4: "4.40", 5: "5.00"}
        self.correction = load_sales(released, "half", "b", amounts, "--corrects=half-a", "--amend", expect=FAILED)
        assert sales(released, "half") == [("1.10", "b"), ("2.00", "a"), ("3.00", "a"), ("4.00", "a")]

    def finish(self, today):
        today.batch("restart", self.correction, "max_rejects=1")
        assert sales(today, "half") == [("1.10", "b"), ("2.00", "a"), ("3.00", "a"), ("4.40", "b"), ("5.00", "b")]
        assert amendments(today, self.correction) == [
            ("amended", "1.00", "1.10"),
            ("amended", "4.00", "4.40"),
            ("missing", "3.00", ""),
        ]


@case
class CorrectionOfAHalfDoneLoad:
    def leave(self, released):
        self.first = load_sales(released, "resent", "a", {1: "1.00", 2: "2.00", 3: "none"}, expect=FAILED)

    def finish(self, today):
        load_sales(today, "resent", "b", {1: "1.00", 2: "2.20", 3: "3.00"}, "--corrects=resent-a", "--amend")
        assert sales(today, "resent") == [("1.00", "a"), ("2.20", "b"), ("3.00", "b")]
        assert today.batch("report", self.first)["status"] == "ABANDONED"


def load_lines(site, manifest_id, numbers, *options, bad=None, **expected):
    source = write_lines(site, manifest_id, numbers, bad)
    return site.runjob("load_csv", f"manifest_id={manifest_id}", source, *options, **expected)["instance"]


def lines_of_chain(site, chain):
    return site.values("books.Line", "number", manifest_id__startswith=f"{chain}-")


@case
class CompletedKeylessCorrection:
    def leave(self, released):
        load_lines(released, "keyless-a", [1, 2])
        self.correction = load_lines(released, "keyless-b", [2, 3], "--corrects=keyless-a", "--amend")
        assert lines_of_chain(released, "keyless") == [2, 3]

    def finish(self, today):
        assert sorted(amendments(today, self.correction)) == [("removed", "1.50", ""), ("removed", "2.50", "")]
        load_lines(today, "keyless-c", [3, 4], "--corrects=keyless-b", "--amend")
        assert lines_of_chain(today, "keyless") == [3, 4]


@case
class KeylessCorrectionThatWasLoading:
    def leave(self, released):
        load_lines(released, "loading-a", [1, 2, 3])
        options = ["--corrects=loading-a", "--amend"]
        self.correction = load_lines(released, "loading-b", [2, 3, 4, 5], *options, bad=4, expect=FAILED)
        assert lines_of_chain(released, "loading") == [2, 3]

    def finish(self, today):
        today.batch("restart", self.correction, "max_rejects=1")
        assert lines_of_chain(today, "loading") == [2, 3, 5]
        assert sorted(amendments(today, self.correction)) == [("removed", f"{number}.50", "") for number in (1, 2, 3)]


@case
class KeylessCorrectionThatWasRemoving:
    def leave(self, released):
        load_lines(released, "removing-a", [1, 2, 3, 4])
        (self.disputed,) = released.values("books.Line", "id", manifest_id="removing-a", number=3)
        released.create("books.Dispute", line_id=self.disputed)
        self.correction = load_lines(released, "removing-b", [1, 5], "--corrects=removing-a", "--amend", expect=FAILED)
        assert lines_of_chain(released, "removing") == [3, 4]

    def finish(self, today):
        today.delete("books.Dispute", line_id=self.disputed)
        today.batch("restart", self.correction)
        assert lines_of_chain(today, "removing") == [1, 5]
        assert sorted(amendments(today, self.correction)) == [("removed", f"{number}.50", "") for number in range(1, 5)]


# Outside calls


def billing(site, region, fault=""):
    """Returns the arguments that bill four new customers. The fault comes at the third."""
    return ["bill", f"billing_id={region}", add_customers(site, region, [1, 2, 3, 4]), f"fault={fault}"]


def charges(site, region):
    """The customer's number and the idempotency key of each call that reached the service."""
    lines = (site.folder / f"{region}.charges").read_text().splitlines()
    return [(int(number), key) for number, key in map(str.split, lines)]


def check_billed_once(site, region, numbers=(1, 2, 3, 4)):
    assert [number for number, _ in charges(site, region)] == list(numbers)
    invoices = site.rows("books.Invoice", "customer__number", "amount", "charge_id", customer__region=region)
    assert invoices == [(number, f"{number}.50", f"ch_{number}") for number in numbers]


@case
class CallWhoseAnswerWasLost:
    def leave(self, released):
        self.launch = billing(released, "lost", "lose-the-answer")
        self.instance = released.runjob(*self.launch, expect=FAILED)["instance"]

    def finish(self, today):
        assert today.runjob(*self.launch, expect=NEEDS_A_PERSON)["error"]["type"] == "OutcomeUnknown"
        _, key = charges(today, "lost")[2]
        today.batch("settle", self.instance, key, "happened", "--result=ch_3", "--reason=Seen at the service")
        today.runjob(*self.launch)
        check_billed_once(today, "lost")


@case
class CallThatWasNotRecorded:
    def leave(self, released):
        self.launch = billing(released, "unrecorded", "fail-to-record")
        released.runjob(*self.launch, expect=FAILED)
        assert len(charges(released, "unrecorded")) == 3

    def finish(self, today):
        today.update("books.Customer", {"region": "unrecorded", "number": 3}, fee="99.00")  # not what was charged
        today.runjob(*self.launch)
        check_billed_once(today, "unrecorded")


@case
class CorrectionOfCompletedCalls:
    def leave(self, released):
        released.runjob(*billing(released, "billed"))

    def finish(self, today):
        region = add_customers(today, "billed", [5])
        today.runjob("bill", "billing_id=billed-again", region, "--corrects=billed")
        check_billed_once(today, "billed", [1, 2, 3, 4, 5])


# Workers that got SIGKILL. Each restart recovers only its own instance, so the others' leases stay until their turn.


def has_lease(site, instance):
    return site.values("batchadmin.Lease", "execution__job_instance", execution__job_instance=instance) == [instance]


@case
class KilledInACall:
    def leave(self, released):
        self.launch = billing(released, "killed", "die-before-the-charge")
        self.instance = released.runjob_until_killed(*self.launch)
        (self.key,) = released.values("batchadmin.Intent", "idempotency_key", instance=self.instance, state="pending")

    def finish(self, today):
        assert has_lease(today, self.instance)
        assert today.runjob(*self.launch, expect=NEEDS_A_PERSON)["error"]["type"] == "OutcomeUnknown"
        today.batch("settle", self.instance, self.key, "not-happened", "--reason=No charge has that key")
        today.runjob(*self.launch)
        check_billed_once(today, "killed")
        assert charges(today, "killed")[2] == (3, self.key)


@case
class KilledInAPartition:
    def leave(self, released):
        source = write_lines(released, "killed-part", range(3, 11))
        self.instance = released.runjob_until_killed("load_in_parts_and_die", "manifest_id=killed-part", source)
        assert line_numbers(released, "killed-part") == [3, 4]

    def finish(self, today):
        assert has_lease(today, self.instance)
        assert len(today.values("batchadmin.PartitionLease", "step")) == 2
        today.batch("restart", self.instance)
        assert line_numbers(today, "killed-part") == list(range(3, 11))


@case
class KilledInALoad:
    """It comes after the other kills, because `batch resume` recovers every lost worker."""

    def leave(self, released):
        source = write_lines(released, "killed-load", range(1, 8))
        self.instance = released.runjob_until_killed("load_and_die", "manifest_id=killed-load", source)
        assert line_numbers(released, "killed-load") == [1, 2, 3, 4]

    def finish(self, today):
        assert has_lease(today, self.instance)
        today.batch("resume", "--job=load_and_die")
        assert line_numbers(today, "killed-load") == list(range(1, 8))


# Alerts


@case
class UnsentAlerts:
    """The release had sent one, had failed to mail one, and was killed before it tried the third."""

    def leave(self, released):
        for number, (name, tries) in enumerate({"alert-sent": None, "alert-tried": 1, "alert-untried": 0}.items()):
            source = write_lines(released, name, [9100 + number, 9200], bad=9200)
            result = released.runjob("load_csv", f"manifest_id={name}", source, "max_rejects=1")
            if tries is not None:
                where = {"instance": result["instance"]}
                released.update("batchadmin.Alert", where, tries=tries, due_at="2026-01-01T00:00:00Z")

    def finish(self, today):
        assert today.batch("monitor") == {"unsent": [], "undelivered": []}
        mail = "".join(path.read_text() for path in (today.folder / "mail").iterdir())
        assert sorted(re.findall(r"Subject: \[batchadmin\] load_csv (alert-.*)", mail)) == [
            "alert-tried: completed with rejects",
            "alert-untried: completed with rejects",
        ]
