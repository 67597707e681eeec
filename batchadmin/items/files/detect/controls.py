"""Holds a file to the counts and sums that its control records and its launch state."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

from batchadmin.errors import InvalidJobDefinition, InvalidJobParameters, ManifestMismatch, UnreadableInput
from batchadmin.items.files.cells import with_implied_decimals
from batchadmin.items.files.declarations import Feed
from batchadmin.items.files.detect.control_records import ControlLines
from batchadmin.items.files.detect.sums import number_in, numbers_in
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.options import EXPECTED_SUM, quoted_label
from batchadmin.items.files.records import Records
from batchadmin.items.files.signs import split_marker
from batchadmin.items.values.rules import DecimalRule, NumberRule, ValueRule
from batchadmin.text import quoted

AT_LAUNCH = "the launch"


class Sums:
    """Adds up some fields over every record whose value can be read, whether or not the record is accepted."""

    def __init__(self, layout: Layout, names: set[str]) -> None:
        self._layout = layout
        self._positive = dict.fromkeys(names, Decimal(0))
        self._negative = dict.fromkeys(names, Decimal(0))
        self.first_unreadable: dict[str, int] = {}

    def add(self, records: Records, *, first_lines: Records) -> None:
        """A record's own field is added once, however many of its lines repeat it."""
        for name in self._positive:
            rows = records if "." in name else first_lines
            position = self._layout.positions[name]
            for index, number in enumerate(numbers_in(rows.column(position), self._layout.decimal_mark)):
                if number is None:
                    if rows.column(position)[index].strip():
                        self.first_unreadable.setdefault(name, rows.lines[index])
                elif number < 0:
                    self._negative[name] -= number
                else:
                    self._positive[name] += number

    def of(self, name: str, kind: str) -> Decimal:
        positive, negative = self._positive[name], self._negative[name]
        sums = {
            "sum": positive - negative,
            "positive sum": positive,
            "negative sum": negative,
            "unsigned sum": positive + negative,
        }
        return sums[kind]


@dataclass(frozen=True)
class Control:
    """A sum or a count that the file must have. A count has no field."""

    kind: str  # of sum, or what is counted
    field: str | None
    stated: Decimal
    source: str

    @property
    def what(self) -> str:
        if self.field:
            return f"{self.kind} of {self.field}"
        return "number of records" if self.kind == "records" else "number of rows"


def controls_of_launch(sums: Mapping[str, Decimal], rules: Mapping[str, ValueRule]) -> list[Control]:
    """The controls that `expected_sum` gives for this step's fields.

    Another step may read a field that this one does not. So it is `pin_file` that refuses a sum which no step checked.
    """
    if "" not in sums:
        return [
            Control("sum", name, stated, AT_LAUNCH)
            for name, stated in sums.items()
            if isinstance(rules.get(name), NumberRule)
        ]
    amounts = [name for name, rule in rules.items() if isinstance(rule, DecimalRule)]
    if len(amounts) > 1:
        problem = "Several amounts are read, so say which is meant"
        example = f"{amounts[0]}={sums['']}"
        raise InvalidJobParameters(
            f"{problem} in {quoted_label(EXPECTED_SUM)}, as in {example}.",
            command_line_cause=f"{problem}, as in {EXPECTED_SUM}={example}.",
        )
    return [Control("sum", name, sums[""], AT_LAUNCH) for name in amounts]


def controls_of_feed(
    feed: Feed, found: ControlLines, layout: Layout, rules: Mapping[str, ValueRule]
) -> Iterator[Control]:
    for kind, record in feed.control_records.items():
        source = f"the {kind} at line {found.lines[kind].number:,}"
        if record.count is not None:
            yield Control(record.counts, None, _stated(found.cell(kind, record.count), None, layout, source), source)
        for kind_of_sum, columns in record.all_sums.items():
            for name, column in columns.items():
                if not isinstance(rules.get(name), NumberRule):
                    raise InvalidJobDefinition(f"The {kind} has a sum of {name}, which is not a number that is read.")
                text = _with_sign(found.cell(kind, column), layout)
                stated = _stated(text, layout.implied_decimals.get(name), layout, source)
                if kind_of_sum == "negative sum":  # a feed may write it with or without its minus
                    stated = abs(stated)
                yield Control(kind_of_sum, name, stated, source)


def _with_sign(text: str, layout: Layout) -> str:
    """A sum may have one of the file's markers beside it."""
    amount, marker = split_marker(text, filter(None, layout.signs))
    return f"-{amount}" if marker and layout.signs[marker.casefold()] == "-" else amount


def _stated(text: str, places: int | None, layout: Layout, source: str) -> Decimal:
    try:
        number = number_in(text, layout.decimal_mark) if places is None else with_implied_decimals(text, places)
    except ValueError:
        number = None
    if number is None:
        raise UnreadableInput(
            f"{quoted(text)} in {source} is not a number; check that this is the right file, and that it is whole."
        )
    return number


def checked(layout: Layout, control: Control, sums: Sums, lines: ControlLines | None) -> Layout:
    """Adds the control to the layout, or refuses the file."""
    if control.field:
        found = sums.of(control.field, control.kind)
        problem = f"the file's rows add up to {found:,}"
        if line := sums.first_unreadable.get(control.field):
            problem += f", without line {line:,}, whose value cannot be read"
    else:
        assert lines
        counts = {
            "records": layout.count,
            "rows between": lines.rows_between,
            "all rows": lines.rows_between + len(lines.lines),
        }
        found = Decimal(counts[control.kind])
        problem = f"the file has {found:,}"
    if found != control.stated:
        refusal = ManifestMismatch if control.source == AT_LAUNCH else UnreadableInput
        raise refusal(
            f"According to {control.source}, the {control.what} is {control.stated:,}, but {problem}; "
            "check that it is the right file, and that all of it arrived."
        )
    return layout.with_control(control.what, control.stated, control.source)
