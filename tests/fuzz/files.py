"""Files on their way to records: each is refused, or gives the records that its survey counted, however it is cut up.

An input is a byte that chooses the reader, two that each choose a launch's option, and then the file.
"""

import gzip
import io
import json
import re
import zipfile
from dataclasses import asdict
from functools import partial
from types import SimpleNamespace

from django import forms
from django.db import models

from batchadmin import Children, ControlRecord, FileReader, FixedWidthReader
from batchadmin.errors import InvalidJobParameters, RecordError, Refusal
from batchadmin.items.files.layout import Layout
from batchadmin.ways_forward import GiveOption
from tests.fuzz import sample_files
from tests.shop.models import Order

LONGEST_INPUT = 4096
STRETCH = b"\x1d"  # the byte before it stands for a long run, so that a short input can pass a limit
WORDS = [
    *(
        b"1" + STRETCH,
        b"0" + STRETCH,
        b" " + STRETCH,
        b"[" + STRETCH,
        b"-1",
        b"0",
        b"1,234",
        b"01/02/26",
        b'"',
        b"NULL",
    ),
    *(b"Total", b"Subtotal", b"Grand total", b"Opening balance", b"Page 1 of 2", b"End of report", b"Dr/Cr", b" Dr"),
    *(b"Debit", b"Credit", b"currency", b"EUR", "€".encode(), "\u0663".encode(), "\u00b2".encode(), b"\\N", b'="'),
    *(b"\r\n", b"\xef\xbb\xbf", b"\xe2\x80\xa8", b"sep=;\n", b"1e999999999", b"1e-999", b"9" * 30, b"NaN", b"null"),
    *(b"\\ud800", b"\\u0000", b"_xD800_", b"_x0000_", b"&#10;", b"&amp;", b"<![CDATA[", b"]]>", b"<!--", b"-->"),
    *(b' t="e"', b' t="b"', b' t="d"', b' t="str"', b' r="XFD1"', b' r="1048576"', b"<f>A1</f>", b' hidden="1"'),
    *(b' date1904="1"', b'<calcPr fullCalcOnLoad="1"/>', b"[h]:mm", b"0%", b"00000", b"<r><t>a</t></r>", b"<c/>"),
]

_PAYMENT = {
    "supplier": models.CharField(max_length=20),
    "amount": models.DecimalField(max_digits=9, decimal_places=2),
    "paid_on": models.DateField(null=True),
}
_MANY_KINDS = {
    **_PAYMENT,
    "currency": models.CharField(max_length=3, blank=True),
    "quantity": models.IntegerField(default=1),
    "rate": models.FloatField(null=True),
    "at": models.DateTimeField(null=True),
    "took": models.DurationField(null=True),
    "ok": models.BooleanField(null=True),
    "extra": models.JSONField(null=True),
}
_READERS = {
    "payments": FileReader(fields=_PAYMENT),
    "many kinds": FileReader(fields=_MANY_KINDS),
    "feed": FileReader(
        fields=_PAYMENT,
        record_type="D",
        other_types=["N"],
        columns={"supplier": 2, "amount": 3},
        header_record=ControlRecord("H", columns={"paid_on": 2}),
        trailer_record=ControlRecord("T", count=2, sums={"amount": 3}),
    ),
    "fixed width": FixedWidthReader(
        fields=_PAYMENT, columns={"supplier": (1, 6), "amount": (7, 14), "paid_on": (15, 24)}, pad_short_lines=True
    ),
    "fixed-width feed": FixedWidthReader(
        fields=_PAYMENT,
        record_type="D",
        columns={"supplier": (2, 7), "amount": (8, 13), "paid_on": (15, 22)},
        implied_decimals=2,
        date_format="%d%m%Y",
        sign_column=14,
        signs={"D": "-", "C": "+"},
        trailer_record=ControlRecord("T", count=(2, 4), unsigned_sums={"amount": (5, 12)}),
    ),
    "orders": FileReader(Order, children=Children("lines", group_by="number")),
    "feed of orders": FileReader(
        Order,
        record_type="O",
        columns={"number": 2, "total": 3},
        children=Children("lines", record_type="L", columns={"sku": 2, "quantity": 3, "price": 4}),
    ),
}
_OPTIONS = [
    {},
    *({"encoding": each} for each in ("cp1252", "utf-16", "shift_jis")),
    *({"separator": ";"}, {"quote_char": "none"}, {"escape_char": "\\"}, {"multiline_fields": "true"}),
    *({"field_count": "4"}, {"header_line": "0"}, {"header_line": "2"}, {"footer_lines": "1"}, {"sheet": "Data"}),
    *({"date_order": "mdy"}, {"decimal_mark": ","}, {"date_format": "%d%m%y"}, {"implied_decimals": "2"}),
    *({"signs": "Dr=-;Cr=+"}, {"signs": "Dr=-;blank=+"}, {"columns": "amount=Credit - Debit"}),
    *({"null_marker": "NULL"}, {"totals_rows": "none"}, {"skip_lines": "3"}, {"keep_lines": "3-5"}),
    *({"exact_text": "true"}, {"own_export": "true"}, {"expected_sum": "30.50"}),
]
_MOST_QUESTIONS = 3
_STRETCHED_LENGTH = 4400  # Python refuses to make an int of more than 4,300 digits


def seeds():
    for reader, option, content in sample_files.SAMPLES:
        yield bytes([list(_READERS).index(reader), _OPTIONS.index(option), 0]) + content


def check(data):
    reader_choice, *option_choices = data[:3].ljust(3, b"\0")
    reader = list(_READERS.values())[reader_choice % len(_READERS)]
    options = {}
    for choice in option_choices:
        options |= _OPTIONS[choice % len(_OPTIONS)]
    open_file = partial(io.BytesIO, _file_from(data[3:]))

    layout = _survey(reader, open_file, options)
    try:  # the console's preview is shown for a refused file too
        reader.columns_of(open_file, _cleaned(reader, options), layout, shows_samples=True)
    except Refusal as refusal:
        _assert_storable(str(refusal))
    if layout is None:
        return "refused"

    pinned = json.dumps(asdict(layout), ensure_ascii=False)
    _assert_storable(pinned.replace("\\\\", "").replace("\\u0000", "\0"))
    layout = Layout(**json.loads(pinned))
    run = SimpleNamespace(open_source=open_file)
    whole, _ = _read(reader, run, layout, None, size=1000)
    assert len(whole) == layout.count

    in_twos, cursors = _read(reader, run, layout, None, size=2)
    assert in_twos == whole, (in_twos, whole)
    if len(cursors) > 1:
        restarted, _ = _read(reader, run, layout, json.loads(json.dumps(cursors[0])), size=1000)
        assert restarted == whole[cursors[0]["records"] :], (restarted, whole)
    partitioned = []
    for partition in reader.partitions(run, 2, lambda: layout):
        partitioned += _read(reader, run, layout, partition.cursor, size=1000)[0]
    assert partitioned == whole, (partitioned, whole)
    return "read"


def _file_from(content):
    """The fuzzer changes what is inside an archive, since nearly any change to the archive would fail its checksum."""
    content = re.sub(b"(.)" + STRETCH, lambda found: found[1] * _STRETCHED_LENGTH, content, count=2)
    if content.startswith(sample_files.GZIP):
        return gzip.compress(content.removeprefix(sample_files.GZIP), mtime=0)
    if not content.startswith(sample_files.PART):
        return content
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as book:
        for name, xml in sample_files.workbook_parts(content).items():
            book.writestr(zipfile.ZipInfo(name), xml)
    return archive.getvalue()


def _survey(reader, open_file, options):
    """It answers a refusal as an operator would, by adding to `options`. None if the file stays refused."""
    for _ in range(_MOST_QUESTIONS):
        try:
            return reader.survey(open_file, _cleaned(reader, options))
        except Refusal as refusal:
            _assert_storable(str(refusal))
            answers = [way for way in refusal.ways_forward if isinstance(way, GiveOption)]
            if not answers:
                return None
            answer = answers[len(str(refusal)) % len(answers)]  # any of them, but the same for the same input
            options[answer.name] = answer.value
    return None


def _cleaned(reader, options):
    fields = reader.options
    try:
        return {name: fields[name].clean(value) for name, value in options.items() if name in fields}
    except forms.ValidationError as error:
        raise InvalidJobParameters(" ".join(error.messages)) from None


def _read(reader, run, layout, cursor, *, size):
    """Each record as its line, its text, and its values or its reason. Also the cursor after each chunk."""
    request = SimpleNamespace(pinned_layout=lambda: layout, cursor=cursor, size=size, read_ahead=iter)
    records = []
    cursors = []
    with reader.open(run, request) as chunks:
        for chunk in chunks:
            results = dict(zip(chunk.indexes, chunk.items, strict=True))
            for index, error in chunk.unreadable.items():
                assert isinstance(error, RecordError) and index not in results
                results[index] = str(error)
            records += [(chunk.lines[at], chunk.text(at), repr(results[at])) for at in range(chunk.size)]
            cursors.append(chunk.cursor)
    return records, cursors


def _assert_storable(text):
    """PostgreSQL takes neither NUL nor half of a surrogate pair."""
    assert b"\0" not in text.encode(), text
