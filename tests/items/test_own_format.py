"""File formats that use only public names."""

import threading
from datetime import date
from decimal import Decimal
from xml.etree import ElementTree

import pytest

from batchadmin import (
    ChunkStep,
    CsvReader,
    FileReader,
    Format,
    InvalidJobDefinition,
    JobNotRestartable,
    JsonLinesReader,
    ModelWriter,
    UnreadableInput,
    launch,
)
from batchadmin.models import JobInstance, Reject
from batchadmin.testing import assert_restartable, fail_at, run_job
from jobs.models import Receipt
from tests.docs.test_examples import run_examples
from tests.sandbox.models import Entry
from tests.support import counts, deployed, file_job, receipt

pytestmark = pytest.mark.django_db(transaction=True)

HEADER = ["Receipt ID", "Store", "Issued on", "Amount", "Currency"]
WRITER = ModelWriter(Receipt, provenance="manifest_id")


class FixedWidth(Format):
    name = "fixed width"

    def recognises(self, head, encoding):
        return head.startswith(b"TILL ROLL")

    def rows(self, file, encoding, place):
        file.seek(place or 0)
        for line in file:
            text = line.decode(encoding)
            yield [text[0:12], text[12:24], text[24:36], text[36:46], text[46:]], file.tell()


class Xml(Format):
    """Its files have no header, and it cannot seek in them."""

    name = "XML"

    def recognises(self, head, encoding):
        return head.startswith(b"<receipts")

    def rows(self, file, encoding, place):
        rows = [HEADER, *([cell.text or "" for cell in row] for row in ElementTree.parse(file).getroot())]
        for number in range(place or 0, len(rows)):
            yield rows[number], number + 1


def row(number, amount="1,50", day="01/02/2026"):
    return [f"R{number}", "Zürich", day, amount, "EUR"]


def rows(count):
    return [row(number, day="13/02/2026") for number in range(count)]


@pytest.fixture
def roll(tmp_path):
    def write(*rows, encoding="utf-8"):
        lines = ["{:12}{:12}{:12}{:10}{}".format(*cells) if cells else "" for cells in [HEADER, *rows]]
        (tmp_path / "roll").write_text("\n".join(["TILL ROLL", *lines]), encoding=encoding)
        return tmp_path / "roll"

    return write


def load(*formats, chunk_size=2, **arguments):
    reader = FileReader(Receipt, formats=formats or [FixedWidth()])
    return ChunkStep("load", reader=reader, writer=WRITER, chunk_size=chunk_size, **arguments)


def test_headers_dates_decimal_marks_and_rejects_are_handled_as_for_csv(roll):
    source = roll(row(1), [], row(2, "lots"), row(3, "1.000,00", "13/02/2026"), encoding="cp1252")
    result = launch(file_job(load()), source=source, encoding="cp1252", max_rejects=1)
    assert counts(result.steps[0]) == (3, 2, 0, 0, 1)
    assert list(Receipt.objects.order_by("pk").values_list("store", "issued_on", "amount")) == [
        ("Zürich", date(2026, 2, 1), Decimal("1.50")),
        ("Zürich", date(2026, 2, 13), Decimal("1000.00")),
    ]
    assert list(Reject.objects.values_list("record", "line", "reason")) == [
        (2, 5, "column Amount: 'lots' is not a number")
    ]


@pytest.mark.parametrize(
    ("cells", "problem"),
    [(row(1), "at line 3 can be read in two ways"), ([*row(1)[:4], "x" * 140_000], "Line 3 has a field of more than")],
    ids=["doubt", "size"],
)
def test_a_doubtful_or_oversized_file_is_refused(roll, cells, problem):
    with pytest.raises(UnreadableInput, match=problem):
        launch(file_job(load()), source=roll(cells))


def test_a_file_in_another_encoding_is_refused(roll):
    with pytest.raises(UnreadableInput, match="not utf-8 text"):
        launch(file_job(load()), source=roll(*rows(1), encoding="cp1252"))


def test_it_survives_a_crash_at_each_commit(roll):
    source = roll(*rows(3), [], row(8, "lots"), row(9))
    assert assert_restartable(file_job(load()), {"source": source, "max_rejects": 1}) == 3


def test_a_format_that_cannot_seek_survives_them_too(tmp_path):
    elements = ("<r>" + "".join(f"<c>{cell}</c>" for cell in cells) + "</r>" for cells in rows(5))
    (tmp_path / "xml").write_text(f"<receipts>{''.join(elements)}</receipts>", encoding="utf-8")
    assert assert_restartable(file_job(load(FixedWidth(), Xml())), {"source": tmp_path / "xml"}) == 3


def test_it_is_read_on_the_thread_that_has_the_jobs_connection(roll):
    threads = set()

    class Watched(FixedWidth):
        def rows(self, file, encoding, place):
            for each in super().rows(file, encoding, place):
                threads.add(threading.current_thread())
                yield each

    assert launch(file_job(load(Watched())), source=roll(*rows(9))).error is None
    assert (Receipt.objects.count(), threads) == (9, {threading.current_thread()})


def test_partitions_share_its_records(roll):
    result = run_job(file_job(load(partitions=3, chunk_size=500)), source=roll(*rows(2100)))
    assert [each.written for each in result.steps[0].partitions] == [700, 700, 700]
    assert Receipt.objects.count() == 2100


def test_a_correction_amends_its_records(roll):
    job = file_job(load())
    launch(job, source=roll(*rows(2)))
    launch(job, manifest_id="N", corrects="M", amend=True, source=roll(*rows(1), row(1, "9,00")))
    assert dict(Receipt.objects.values_list("pk", "amount")) == {"R0": Decimal("1.50"), "R1": 9}


def test_a_restart_is_refused_until_the_reader_has_the_pinned_format_again(roll):
    job, source = file_job(load()), roll(*rows(5))
    with fail_at("load", chunk=2):
        launch(job, source=source)
    with pytest.raises(JobNotRestartable, match="pinned as fixed width, but its reader now reads only XML"):
        launch(deployed(job, steps=[load(Xml())]), source=source, accept_changes=True)
    assert launch(deployed(job, steps=[load(Xml(), FixedWidth())]), source=source).status == "COMPLETED"
    assert Receipt.objects.count() == 5


def test_csv_is_read_only_if_it_is_listed(csv_file):
    source = csv_file(receipt(1))
    with pytest.raises(UnreadableInput, match="The file is text, and this job reads fixed width"):
        launch(file_job(load()), source=source)
    job = file_job(load(FixedWidth(), *JsonLinesReader.formats, *CsvReader.formats))
    assert launch(job, source=source).steps[0].written == 1


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda cells, place: (cells, place + 3), "does not resume at the next row"),
        (lambda cells, place: (cells, None), "the place None"),
        (lambda cells, place: (cells, (place,)), "a restart could not resume"),
        (lambda cells, place: ([*cells, 1], place), "not a list of strings"),
    ],
)
def test_a_faulty_format_is_refused_before_anything_is_recorded(roll, change, problem):
    class Faulty(FixedWidth):
        def rows(self, file, encoding, place):
            return (change(*pair) for pair in super().rows(file, encoding, place))

    with pytest.raises(InvalidJobDefinition, match=problem):
        launch(file_job(load(Faulty())), source=roll(*rows(2)))
    assert not JobInstance.objects.exists()


@pytest.mark.parametrize("formats", [[], Xml(), [Xml], ["CSV"], [Format()], [Xml(), Xml()]])
def test_formats_must_be_instances_with_names_of_their_own(formats):
    with pytest.raises(InvalidJobDefinition, match="formats"):
        FileReader(Receipt, formats=formats)


def test_the_documented_format_reads_a_file(roll):
    step = ChunkStep("load", reader=run_examples("docs/own-format.md")["till_reader"], writer=WRITER)
    assert launch(file_job(step), source=roll(*rows(3))).steps[0].written == 3


def test_a_format_that_gives_rows_one_place_is_refused(tmp_path):
    class Blocks(Format):
        name = "blocks"

        def recognises(self, head, encoding):
            return True

        def rows(self, file, encoding, place):
            file.seek(place or 0)
            for line in file:
                for cell in line.decode().split():
                    yield [cell], file.tell()

    (tmp_path / "blocks").write_text("number\n1 2 3\n")
    job = file_job(ChunkStep("load", reader=FileReader(Entry, formats=[Blocks()]), writer=ModelWriter(Entry)))
    with pytest.raises(InvalidJobDefinition, match="a place of its own"):
        launch(job, source=tmp_path / "blocks")
