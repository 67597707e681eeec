"""Records of several lines, many-to-many columns, and rows that refer to earlier rows of their own file."""

import json
from decimal import Decimal

import pytest

from batchadmin import (
    Children,
    ChunkStep,
    ControlRecord,
    CsvReader,
    FileReader,
    FixedWidthReader,
    JobNotRestartable,
    ModelWriter,
    Sync,
    SyncRefused,
    launch,
)
from tests.files.support import rejects
from tests.how_to import how_to, kill_9_until_done
from tests.shop.models import Book, Category, Order, Tag
from tests.support import deployed, file_job

HEADER = "Number,Total,SKU,Quantity,Price\n"
ORDERS = HEADER + "1001,25.00,MUG,2,5.00\n1001,25.00,POT,1,15.00\n1002,8.00,TEA,1,5.00\n,,BAG,3,1.00\n"


def orders():
    return {
        order.number: list(order.lines.order_by("pk").values_list("sku", flat=True)) for order in Order.objects.all()
    }


def order_step(reader=None, **arguments):
    reader = reader or FileReader(Order, children=Children("lines"))
    return ChunkStep("load", reader=reader, writer=ModelWriter(Order, key="number", children="lines"), **arguments)


def test_the_orders_how_to(files):
    job, source = how_to("orders").import_orders, files.save(ORDERS)
    assert kill_9_until_done(lambda: launch(job, batch="B", source=source, chunk_size=1)) > 0
    assert orders() == {1001: ["MUG", "POT"], 1002: ["TEA", "BAG"]}


@pytest.mark.parametrize("chunk_size", [1, 2, 100])
def test_an_order_is_accepted_or_rejected_whole(files, chunk_size):
    bad = [
        ["1,1.00,A,1,1.00", "1,1.00,B,x,1.00", "1,1.00,C,1,1.00"],
        ["2,1.00,A,1,1.00", "2,9.00,B,1,1.00"],
        ["3,1.00,A,1,1.00", ",7.00,B,1,1.00"],
        ["4,1.00,A,1,1.00", "4,1.00,B,1,1,000.00"],
    ]
    good = ["5,0.00,,,", "6,2.00,A,1,1.00", "006,2.0,B,1,1.00"]
    content = HEADER + "\n".join([*(line for lines in bad for line in lines), *good])
    result = files.loads(content, file_job(order_step()), chunk_size=chunk_size, max_rejects=4)
    assert (orders(), result.manifest.count) == ({5: [], 6: ["A", "B"]}, 6)
    assert rejects("record", "key", "line", "reason") == [
        (1, "1", 2, "line 3: column Quantity: 'x' is not a number"),
        (2, "2", 5, "line 6: column Total differs from the record's first line"),
        (3, "3", 7, "line 8: it has no number, so it could belong to another record"),
        (4, "4", 9, "line 10: it has 6 fields, and the header names 5"),
    ]
    assert rejects("text") == ["\n".join(lines) for lines in bad]


@pytest.mark.parametrize("partitions", [None, 7])
def test_many_orders_are_never_split(files, partitions):
    expected = {number: [f"S{line}" for line in range(number % 5 + 1)] for number in range(1, 1300)}
    rows = [f"{number},1.00,{sku},1,0.50" for number, skus in expected.items() for sku in skus]
    content = HEADER + "\n".join([*rows, f",,Total,{len(rows)},{len(rows) * Decimal('0.50')}"])
    job = file_job(order_step(partitions=partitions, chunk_size=97))
    assert files.loads(content, job, expected_sum="total=1299", expected_count=1299).manifest.count == 1299
    assert orders() == expected


def test_lines_that_could_leave_an_order_incomplete_refuse_the_file(files):
    job = file_job(order_step())
    files.asks(
        ORDERS + "1001,25.00,LID,1,1.00", "Line 6 has the same number as line 2, with other records between", job
    )
    files.asks("SKU,Number,Total,Quantity,Price\nA,1,1,1,1\nB,2,1,1,1,1", "Line 3, .* which record it belongs to", job)
    for stray in ("B,1,3.00", "1O,8.00,B,1,3.00"):
        files.asks(f"{HEADER}10,8.00,A,1,5.00\n{stray}\n2,1.00,A,1,1.00", "Line 3, .* which record it belongs to", job)
    files.asks(ORDERS + ",,GIFT WRAP AS ASKED FOR,,", "Line 6, .* could be a footer", job)
    files.asks(HEADER + "1,1.00,A,1,1.00\n" * 10_001, "line 2 has more than 10,000 lines", job)


def test_orders_in_json_lines(files):
    lines = [{"number": 1, "total": 2, "sku": sku, "quantity": 1, "price": 1} for sku in "AB"]
    files.loads("\n".join(map(json.dumps, lines)), file_job(order_step()))
    assert orders() == {1: ["A", "B"]}


@pytest.mark.parametrize("is_fixed_width", [False, True])
def test_orders_whose_lines_have_a_record_type_of_their_own(files, is_fixed_width):
    rows = [["O", "1", "3"], ["L", "A", "1", "1"], ["L", "B", "1", "2"], ["O", "2", "0"], ["O", "3", "4"]]
    rows += [["L", "C", "x", "4"], ["T", "3", "7"]]
    reader = (FixedWidthReader if is_fixed_width else CsvReader)(
        Order,
        record_type="O",
        columns={"number": 2, "total": 3},
        children=Children("lines", record_type="L", columns={"sku": 2, "quantity": 3, "price": 4}),
        trailer_record=ControlRecord("T", count=2, sums={"lines.price": 3}),
    )
    job = file_job(order_step(reader))
    lines = [("" if is_fixed_width else ",").join(row) for row in rows]
    files.asks("\n".join(lines[1:]), "Line 1, .* comes before any record of type 'O'", job)
    files.loads("\n".join(lines), job, max_rejects=1, chunk_size=1)
    assert (orders(), rejects("key", "line", "text")) == ({1: ["A", "B"], 2: []}, [("3", 5, "\n".join(lines[4:6]))])


def typed_orders(**children):
    lines = Children("lines", record_type="L", columns={"sku": 2, "quantity": 3, "price": 4}, **children)
    reader = CsvReader(Order, record_type="O", other_types=["R"], columns={"number": 2, "total": 3}, children=lines)
    return file_job(order_step(reader))


def test_a_line_after_a_row_of_another_type_is_not_given_to_the_order_above(files):
    content = "O,1,1.00\nL,A,1,1.00\nR,900\nL,B,1,1.00"
    files.asks(content, r"Line 4, .* follows a row of type 'R', .* among=\['R'\]", typed_orders())
    files.loads(content, typed_orders(among=["R"]))
    assert orders() == {1: ["A", "B"]}


def test_the_lines_of_a_skipped_order_are_not_given_to_the_order_above(files):
    problem = "Line 4 belongs to the record at line 3, which skip_lines leaves out"
    files.asks("O,1,1.00\nL,A,1,1.00\nO,2,1.00\nL,B,1,1.00", problem, typed_orders(), skip_lines="3")
    content = HEADER + "1,1.00,A,1,1.00\n2,1.00,B,1,1.00\n,,C,1,1.00"
    files.asks(content, problem, file_job(order_step()), skip_lines="3")
    files.loads(content, file_job(order_step()), skip_lines="3-4")
    assert orders() == {1: ["A"]}


def test_an_orders_own_total_is_not_one_of_its_lines(files):
    content = HEADER + "1,13.00,A,2,5.00\n,,B,1,3.00\n,,Total,3,13.00\n2,1.00,C,1,1.00"
    _, skip = files.asks(content, "Line 4, .* could also be a record", file_job(order_step()))
    files.loads(content, file_job(order_step()), **skip)
    assert orders() == {1: ["A", "B"], 2: ["C"]}


def test_a_sync_does_not_remove_an_order_whose_number_was_left_out(files):
    writer = ModelWriter(Order, key="number", children="lines", sync=Sync(Order.objects.all(), delete=True))
    job = file_job(ChunkStep("load", reader=FileReader(Order, children=Children("lines")), writer=writer), serial=True)
    files.loads(ORDERS, job)
    with pytest.raises(SyncRefused, match=r"key of record 1 \(line 2\) cannot be read"):
        files.load(ORDERS.replace("1002,", ",") + "1003,1.00,LID,1,1.00", job, max_rejects=1, max_missing=1)


def test_a_half_done_file_cannot_be_read_on_without_its_children(files):
    job, source = file_job(order_step()), files.save(ORDERS + "1003,x,A,1,1.00")
    assert launch(job, source=source, chunk_size=1).status == "FAILED"
    with pytest.raises(JobNotRestartable, match="pinned with the children lines"):
        launch(deployed(job, steps=[order_step(FileReader(Order))]), source=source, accept_changes=True)


def book_job(**arguments):
    writer = ModelWriter(Book, key="isbn", update=["title", "tags"])
    return file_job(ChunkStep("load", reader=FileReader(Book, **arguments), writer=writer), serial=True)


def books():
    return {book.isbn: sorted(book.tags.values_list("name", flat=True)) for book in Book.objects.all()}


@pytest.fixture
def tags(transactional_db):
    names = ["art", "war", "law, civil", "art, war"]
    Tag.objects.bulk_create(Tag(pk=number, name=name) for number, name in enumerate(names, 1))


def test_a_many_to_many_column_is_stored_and_an_unknown_tag_is_a_reject(files, tags):
    files.loads('isbn,title,tags\n1,A,"1,2"\n2,B,2\n3,C,\n4,D,1;9\n5,E,x', book_job(), max_rejects=2)
    assert books() == {"1": ["art", "war"], "2": ["war"], "3": []}
    assert rejects("reason") == ["column tags: no tag has the id '9'", "column tags: 'x' is not a number"]


def test_links_by_name(files, tags):
    content = 'isbn,title,tags\n1,A,art | war | art\n2,B,"law, civil"\n3,C,"law, civil;art"\n4,D,"art, war"'
    files.loads(content, book_job(lookup={"tags": "name"}), max_rejects=1)
    assert books() == {"1": ["art", "war"], "2": ["law, civil"], "3": ["art", "law, civil"]}
    assert "could be one name or several" in rejects("reason")[0]


def test_a_file_that_does_not_give_the_links_leaves_them_alone(files, tags):
    job = book_job(lookup={"tags": "name"})
    files.loads('{"isbn": "1", "title": "A", "tags": ["art, war"]}\n{"isbn": "2", "title": "B", "tags": "art"}', job)
    files.loads('{"isbn": "1", "title": "A2"}\n{"isbn": "2", "title": "B", "tags": []}', job)
    files.loads("isbn,title\n1,A3", job)
    assert books() == {"1": ["art, war"], "2": []}


def category_job():
    reader = FileReader(Category, lookup={"parent": "code"})
    return file_job(ChunkStep("load", reader=reader, writer=ModelWriter(Category, key="code")))


@pytest.mark.parametrize("chunk_size", [1, 2, 5, 5000])
def test_a_parent_earlier_in_the_file_is_found_at_any_chunk_size(files, chunk_size):
    parents = {"C0": None, **{f"C{number}": f"C{number // 3}" for number in range(1, 60)}}
    rows = [f"{code},{parent or ''}" for code, parent in parents.items()]
    rows[30:30] = ["EARLY,C59", "ORPHAN,EARLY"]
    files.loads("\n".join(["code,parent", *rows]), category_job(), chunk_size=chunk_size, max_rejects=2)
    assert dict(Category.objects.values_list("code", "parent__code")) == parents
    assert rejects("record", "line", "key") == [(31, 32, "EARLY"), (32, 33, "ORPHAN")]


def test_a_tree_survives_kills_between_its_short_chunks(files):
    parents = {"C0": None, **{f"C{number}": f"C{number - 1}" for number in range(1, 6)}}
    source = files.save("\n".join(["code,parent", *(f"{code},{parent or ''}" for code, parent in parents.items())]))
    job = category_job()
    assert kill_9_until_done(lambda: launch(job, source=source)) > 3
    assert dict(Category.objects.values_list("code", "parent__code")) == parents


def test_a_file_whose_every_parent_is_missing_is_refused(files):
    files.asks("code,parent\nA,X\nB,Y", "All 2 records would be rejected, all for the same cause", category_job())
