"""A random table, in a random dialect, loads exactly or is asked about."""

import csv
import gzip
import io
import random
from collections import Counter
from datetime import date, timedelta
from decimal import Decimal
from types import SimpleNamespace

from batchadmin import FileReader, UnreadableInput
from batchadmin.items.protocols import ReadRequest
from batchadmin.ways_forward import GiveOption
from jobs.models import Payment

NAMES = [
    "Ash Ltd",
    "Zürich AG",
    "O'Neil",
    'The "Blue" Co',
    "Smith, Jones",
    "A;B",
    "IBM",
    "Unit 1\nLeeds",
    "End of Lease",
]
NAMES += ["Total Gas Ltd", "Total", "Sum Consulting", "Balance Fitness", "Records", "007"]
TITLES = ["Payments", "Spending in March, by supplier", "Exported 2026-04-01", ""]
FOOTERS = ["*** END OF REPORT ***", "Figures are unaudited", "Page 1 of 1", "Generated on 2026-04-01", "Source: ledger"]
DATE_FORMATS = {"%Y-%m-%d": None, "%d/%m/%Y": "dmy", "%m/%d/%Y": "mdy", "%d.%m.%Y": "dmy", "%d %b %Y": None}
READER = FileReader(Payment, fields=["supplier", "amount", "paid_on"])


class RandomFile:
    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.date_format, self.mark = chance.choice(list(DATE_FORMATS)), chance.choice(".,")
        self.thousands, self.brackets = chance.random() < 0.5, chance.random() < 0.3
        self.columns = chance.sample(["Supplier", "Amount", "Paid on", "Ref"], 4)
        self.ending, self.trailing = chance.choice(["\n", "\r\n"]), chance.random() < 0.2
        self.dialect = {
            "delimiter": chance.choice(",;\t|"),
            "quoting": chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
        self.text, self.records, self.record_lines = "", [], set()

        for title in chance.sample(TITLES, chance.randrange(3)):
            self.write([title])
        self.write([chance.choice([str.lower, str.upper, str])(name) for name in self.columns])
        has_subtotals = chance.random() < 0.3
        for _ in range(chance.randint(1, 3)):
            amounts = [self.add_record() for _ in range(chance.randint(1, 6))]
            if has_subtotals:
                self.add_total(chance.choice(["Subtotal", "Zwischensumme", "Total"]), sum(amounts))
        if chance.random() < 0.5:
            self.add_total(
                chance.choice(["Total", "Grand total", "Summe"]), sum(each["amount"] for each in self.records)
            )
        for footer in chance.sample(FOOTERS, chance.randrange(3)):
            self.write([footer] + [""] * chance.choice([0, 3]))

    def write(self, cells):
        text = io.StringIO(newline="")
        csv.writer(text, lineterminator=self.ending, **self.dialect).writerow(cells)
        self.text += text.getvalue() + (self.ending if self.chance.random() < 0.05 else "")

    def write_row(self, supplier, amount, day, ref):
        number = f"{abs(amount):,}" if self.thousands else str(abs(amount))
        number = number.translate(str.maketrans(".,", ",.")) if self.mark == "," else number
        if amount < 0:
            number = f"({number})" if self.brackets else f"-{number}"
        cells = {
            "Supplier": supplier,
            "Amount": number,
            "Paid on": day.strftime(self.date_format) if day else "",
            "Ref": ref,
        }
        self.write([cells[name] for name in self.columns] + [""] * self.trailing)

    def add_record(self):
        chance = self.chance
        amount = chance.choice(
            [Decimal(chance.randint(-(10**5), 10**6)).scaleb(-2), Decimal(chance.randint(1, 4) * 500)]
        )
        day = date(2026, 3, 1) + timedelta(chance.randrange(40)) if chance.random() < 0.9 else None
        self.records.append({"supplier": chance.choice(NAMES), "amount": amount, "paid_on": day})
        self.record_lines.add(self.text.count("\n") + 1)
        self.write_row(*self.records[-1].values(), f"X{len(self.records)}")
        return amount

    def add_total(self, label, amount):
        self.write_row(label, amount, None, "")

    def answer(self, refusal):
        """What its author would say."""
        ways = {way.name: way.value for way in refusal.ways_forward if isinstance(way, GiveOption)}
        if "keep_lines" in ways:
            lines = {int(line) for name in ("keep_lines", "skip_lines") for line in ways[name].split(",")}
            kept, skipped = lines & self.record_lines, lines - self.record_lines
            return {"keep_lines": ",".join(map(str, kept)), "skip_lines": ",".join(map(str, skipped))}
        truth = {"date_order": DATE_FORMATS[self.date_format], "decimal_mark": self.mark, "field_count": 5}
        assert ways and ways.keys() <= truth.keys(), refusal
        return {name: truth[name] for name in ways}

    def read(self, options):
        data = self.text.encode(["utf-8", "utf-8-sig"][len(self.text) % 2])
        data = gzip.compress(data) if len(self.text) % 5 == 0 else data
        run = SimpleNamespace(open_source=lambda: io.BytesIO(data))
        layout = READER.survey(run.open_source, options)
        request = ReadRequest(
            cursor=None,
            size=self.chance.randint(1, 9),
            may_rewrite=False,
            skip=(),
            is_skipped=bool,
            is_retried=bool,
            pinned_layout=lambda: layout,
        )
        with READER.open(run, request) as chunks:
            return [each for chunk in chunks for each in (*chunk.items, *chunk.unreadable.values())]


def test_each_file_loads_exactly_or_is_asked_about():
    questions = Counter()
    for seed in range(1500):
        file, options = RandomFile(seed), {}
        while True:
            try:
                assert file.read(options) == file.records, (seed, options, file.text)
                break
            except UnreadableInput as refusal:
                questions[seed] += 1
                assert questions[seed] < 10, (seed, refusal, file.text)
                options |= file.answer(refusal)
    assert 0 < len(questions) < 1500 * 0.3  # asking about everything would pass the rest
