"""Today's code takes back, and exports, what the released code loaded. The cases work as those in `cases.py` do."""

from datetime import UTC, datetime, timedelta

from tests.upgrade.cases import case, load_lines, load_sales, sales, write_lines, write_sales
from tests.upgrade.driver import FAILED, NEEDS_A_PERSON, STOPPED

SALE = ["books.Sale", "id", "reference", "amount", "manifest_id"]
LINE = ["books.Line", "id", "number", "amount", "day", "note", "manifest_id"]
PRODUCT = ["books.Product", "id", "sku", "name", "price"]


def whole_sales(site, chain):
    return site.rows(*SALE, reference__startswith=f"{chain}-")


def whole_lines(site, chain):
    return site.rows(*LINE, manifest_id__startswith=f"{chain}-")


def whole_products(site, chain):
    return site.rows(*PRODUCT, sku__startswith=f"{chain}-")


def undo(site, instance, *options):
    site.batch("undo", instance, "--reason=The wrong file", *options)
    assert site.batch("report", instance)["undone"]


def refusal_to_undo(site, instance):
    error = site.batch("undo", instance, "--reason=The wrong file", expect=NEEDS_A_PERSON)["error"]
    assert error["type"] == "UndoRefused"
    return error["message"]


# Undo


@case
class UndoOfACompletedLoad:
    """Its first sale was there already."""

    def leave(self, released):
        self.earlier = load_sales(released, "wrong", "a", {1: "1.00"})
        self.before = whole_sales(released, "wrong")
        self.load = load_sales(released, "wrong", "b", {1: "1.00", 2: "2.00", 3: "3.00"})

    def finish(self, today):
        assert "also brought" in refusal_to_undo(today, self.earlier)
        today.update("books.Sale", {"reference": "wrong-3"}, amount="9.99")
        assert "'wrong-3'" in refusal_to_undo(today, self.load)
        today.update("books.Sale", {"reference": "wrong-3"}, amount="3.00")
        undo(today, self.load)
        assert whole_sales(today, "wrong") == self.before


@case
class UndoOfAFailedLoad:
    def leave(self, released):
        self.load = load_sales(released, "cut", "a", {1: "1.00", 2: "2.00", 3: "none"}, expect=FAILED)
        assert sales(released, "cut") == [("1.00", "a"), ("2.00", "a")]

    def finish(self, today):
        undo(today, self.load)
        assert sales(today, "cut") == []
        assert today.batch("report", self.load)["status"] == "ABANDONED"


@case
class UndoOfACorrectionThatAmended:
    def leave(self, released):
        self.load = load_sales(released, "amended", "a", {1: "1.00", 2: "2.00", 3: "3.00"})
        self.before = whole_sales(released, "amended")
        amounts = {1: "1.00", 2: "2.20", 4: "4.00"}
        self.correction = load_sales(released, "amended", "b", amounts, "--corrects=amended-a", "--amend")
        assert sales(released, "amended") == [("1.00", "a"), ("2.20", "b"), ("3.00", "a"), ("4.00", "b")]

    def finish(self, today):
        assert "builds on" in refusal_to_undo(today, self.load)
        undo(today, self.correction)
        assert whole_sales(today, "amended") == self.before
        undo(today, self.load)
        assert whole_sales(today, "amended") == []


@case
class UndoOfAKeylessCorrection:
    """The release replaced every row, even the one that had not changed."""

    def leave(self, released):
        records = ["1,1.50,2026-01-31,café", "2,2.50,,", "2,2.50,,"]
        source = released.write("replaced-a.csv", "number,amount,day,note", *records)
        released.runjob("load_csv", "manifest_id=replaced-a", source)
        self.before = whole_lines(released, "replaced")
        self.correction = load_lines(released, "replaced-b", [2, 3], "--corrects=replaced-a", "--amend")
        assert [row[-1] for row in whole_lines(released, "replaced")] == ["replaced-b"] * 2

    def finish(self, today):
        undo(today, self.correction)
        assert whole_lines(today, "replaced") == self.before


def close_books(site, chain, link, amounts, numbers, *options, **expected):
    """`amounts` are its sales, and `numbers` its lines."""
    sales_file = write_sales(site, chain, link, amounts)
    lines_file = write_lines(site, f"{chain}-{link}-lines", numbers).replace("source=", "lines=")
    launch = ["close_books", f"manifest_id={chain}-{link}", sales_file, lines_file]
    return site.runjob(*launch, *options, **expected)["instance"]


def books(site, chain):
    return whole_sales(site, chain), whole_lines(site, chain)


@case
class UndoOfAParent:
    def leave(self, released):
        self.parent = close_books(released, "family", "a", {1: "1.00", 2: "2.00"}, [1, 2])
        self.before = books(released, "family")
        options = ["--corrects=family-a", "--amend"]
        self.correction = close_books(released, "family", "b", {1: "1.10", 3: "3.00"}, [2, 3], *options)

    def finish(self, today):
        undo(today, self.correction)
        assert books(today, "family") == self.before
        undo(today, self.parent)
        assert books(today, "family") == ([], [])


def load_prices(site, chain, link, prices):
    records = [f"{chain}-{number},Item {number},{price}" for number, price in prices.items()]
    source = site.write(f"{chain}-{link}.csv", "sku,name,price", *records)
    return site.runjob("load_catalogue", f"manifest_id={chain}-{link}", source)["instance"]


@case
class UndoOfACatalogueLoad:
    """The table has no provenance, so only the history tells which rows a night brought."""

    def leave(self, released):
        self.monday = load_prices(released, "prices", "monday", {1: "1.00", 2: "2.00", 3: "3.00"})
        self.before = whole_products(released, "prices")
        self.tuesday = load_prices(released, "prices", "tuesday", {1: "1.00", 2: "2.20", 4: "4.00"})
        assert [price for *_, price in whole_products(released, "prices")] == ["1.00", "2.20", "3.00", "4.00"]

    def finish(self, today):
        assert "has since changed" in refusal_to_undo(today, self.monday)
        undo(today, self.tuesday)
        assert whole_products(today, "prices") == self.before
        undo(today, self.monday)
        assert whole_products(today, "prices") == []


# Corrections that are finished after the upgrade, and then undone


@case
class CorrectionWhoseChildrenHadNotBegun:
    """It lacks a sale. The release would have kept that row without asking, and so does today's code."""

    def leave(self, released):
        close_books(released, "waiting", "a", {1: "1.00", 2: "2.00"}, [1, 2])
        self.before = books(released, "waiting")
        options = ["--corrects=waiting-a", "--amend", "fails_first=true"]
        self.correction = close_books(released, "waiting", "b", {1: "1.10", 3: "3.00"}, [2, 3], *options, expect=FAILED)
        assert books(released, "waiting") == self.before

    def finish(self, today):
        today.batch("restart", self.correction)
        assert sales(today, "waiting") == [("1.10", "b"), ("2.00", "a"), ("3.00", "b")]
        assert today.values("books.Line", "number", manifest_id__startswith="waiting-") == [2, 3]
        undo(today, self.correction)
        assert books(today, "waiting") == self.before


@case
class UndoOfAKeyedCorrectionThatBothSidesWorkedOn:
    def leave(self, released):
        load_sales(released, "both", "a", {1: "1.00", 2: "2.00", 3: "3.00", 4: "4.00"})
        self.before = whole_sales(released, "both")
        amounts = {1: "1.10", 5: "5.00", 9: "none", 4: "4.40", 6: "6.00"}
        self.correction = load_sales(released, "both", "b", amounts, "--corrects=both-a", "--amend", expect=FAILED)

    def finish(self, today):
        today.batch("restart", self.correction, "max_rejects=1")
        assert [amount for amount, _ in sales(today, "both")] == ["1.10", "2.00", "3.00", "4.40", "5.00", "6.00"]
        undo(today, self.correction)
        assert whole_sales(today, "both") == self.before


@case
class UndoOfAKeylessCorrectionThatBothSidesWorkedOn:
    """Of its records, the first equals a row that the release removed, and the second one that it did not reach."""

    def leave(self, released):
        load_lines(released, "midway-a", [1, 2, 3, 4])
        self.before = whole_lines(released, "midway")
        (self.disputed,) = released.values("books.Line", "id", manifest_id="midway-a", number=3)
        released.create("books.Dispute", line_id=self.disputed)
        self.correction = load_lines(released, "midway-b", [1, 3, 5], "--corrects=midway-a", "--amend", expect=FAILED)
        assert whole_lines(released, "midway") == self.before[2:]

    def finish(self, today):
        today.batch("restart", self.correction)
        assert today.values("books.Line", "number", manifest_id__startswith="midway-") == [1, 3, 5]
        assert today.values("books.Line", "id", manifest_id="midway-a") == [self.disputed]
        undo(today, self.correction)
        assert whole_lines(today, "midway") == self.before


# Exports


def import_receipts(site, chain, link, numbers):
    records = [f"{chain}-{number},Leeds,2026-01-01,{number}.50,GBP" for number in numbers]
    source = site.write(f"{chain}-{link}.csv", "receipt_id,store,issued_on,amount,currency", *records)
    return site.runjob("import_receipts", f"manifest_id={chain}-{link}", source)["instance"]


def export(manifest_id):
    return ["export_receipts", f"manifest_id={manifest_id}", f"target={manifest_id}.out"]


def exported(site, manifest_id):
    """The numbers of its receipts."""
    _, *lines = (site.folder / f"{manifest_id}.out").read_text().splitlines()
    return [int(line.split(",")[0].rpartition("-")[2]) for line in lines]


@case
class ExportOfAnImportThatSharesAReceipt:
    """The release left out a receipt that an earlier import had brought."""

    def leave(self, released):
        import_receipts(released, "shared", "a", [1, 2])
        import_receipts(released, "shared", "b", [2, 3, 4, 5])
        self.export = released.runjob(*export("shared-b"), "chunk_size=2", expect=STOPPED)["instance"]
        (step,) = released.batch("report", self.export)["steps"]
        assert (step["written"], step["pending"]) == (2, 1)

    def finish(self, today):
        today.batch("restart", self.export)
        assert exported(today, "shared-b") == [3, 4, 5]
        today.runjob(*export("shared-again"), "--corrects=shared-b")
        assert exported(today, "shared-again") == [2, 3, 4, 5]


# What the release purged


def purge(site, *instances):
    """They are made to have run long ago, in the order of their ids, so that no other instance is purged."""
    for instance in instances:
        moment = (datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=instance)).isoformat()
        site.update("batchadmin.InstanceSummary", {"pk": instance}, created_at=moment, updated_at=moment)
    site.batch("purge", "--older-than=90d", "--delete")
    for instance in instances:
        assert "history" in site.batch("show", instance)["purged"]


@case
class PurgedImportThatSharesNothing:
    def leave(self, released):
        purge(released, import_receipts(released, "alone", "a", [1, 2]))

    def finish(self, today):
        today.runjob(*export("alone-a"))
        assert exported(today, "alone-a") == [1, 2]


@case
class PurgedImportsThatShareAReceipt:
    def leave(self, released):
        self.first = import_receipts(released, "purged", "a", [1, 2])
        self.second = import_receipts(released, "purged", "b", [2, 3])
        purge(released, self.first, self.second)

    def finish(self, today):
        refusal = today.runjob(*export("purged-b"), expect=NEEDS_A_PERSON)["error"]
        assert "there is no way to tell which rows it shares" in refusal["message"]
        assert not (today.folder / "purged-b.out").exists()

        assert "no way to tell whether it brought the same rows" in refusal_to_undo(today, self.first)
        assert self.receipts(today) == ["purged-1", "purged-2", "purged-3"]
        undo(today, self.second)
        assert self.receipts(today) == ["purged-1", "purged-2"]
        undo(today, self.first)
        assert self.receipts(today) == []

    def receipts(self, site):
        return site.values("jobs.Receipt", "receipt_id", receipt_id__startswith="purged-")


@case
class PurgedCorrection:
    def leave(self, released):
        load = load_sales(released, "forgotten", "a", {1: "1.00", 2: "2.00"})
        amounts = {1: "1.10", 2: "2.00"}
        self.correction = load_sales(released, "forgotten", "b", amounts, "--corrects=forgotten-a", "--amend")
        purge(released, load, self.correction)

    def finish(self, today):
        assert "no way to tell what it did to books_sale" in refusal_to_undo(today, self.correction)
        assert sales(today, "forgotten") == [("1.10", "b"), ("2.00", "a")]


@case
class PurgedCatalogueLoad:
    def leave(self, released):
        self.load = load_prices(released, "old-prices", "monday", {1: "1.00"})
        self.rows = whole_products(released, "old-prices")
        purge(released, self.load)

    def finish(self, today):
        assert "no way to tell what it did to books_product" in refusal_to_undo(today, self.load)
        assert whole_products(today, "old-prices") == self.rows
