"""Decides whether a row is a total, from its label, its arithmetic, its shape and its place.

A row that would be a valid record is left out only if it has both a label and arithmetic that cannot well be chance.
With less, and a shape or a place unlike the records', it is asked about.
"""

from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto

from batchadmin.items.files.detect.labels import Kind, Label
from batchadmin.items.files.layout import Line


class Verdict(Enum):
    RECORD = auto()
    NOT_A_RECORD = auto()
    DOUBT = auto()
    DISAGREES = auto()


@dataclass(frozen=True)
class Match:
    """A number in a row that is the sum, or the count, of rows above it."""

    value: Decimal
    position: int | None  # the column that was added up, or None for a count
    rows: int
    is_of_all: bool


@dataclass(kw_only=True)
class Candidate:
    """A row that may be a total."""

    line: Line
    label: Label | None
    values: dict[int, Decimal]  # by column
    loose_values: list[Decimal]  # numbers that are not in a column of numbers, if it has no others
    match: Match | None
    sums: dict[int, Decimal]  # by column, of all the records above
    count: int  # of the records above
    sums_since_last_total: dict[int, Decimal]
    lacks: int  # how many values the record above has that this row has not
    is_last: bool  # nothing follows it but other totals and footers
    follows_a_total: bool
    stands_out: bool  # it differs from the records in a way that would mean little by itself
    is_valid: bool
    has_a_date: bool
    has_its_own_key: bool
    has_label_as_a_note: bool  # it stands in a column that a record may leave empty
    may_be_a_child: bool  # in a file whose records have several lines

    @property
    def kind(self) -> Kind | None:
        """A label counts for little in a row that also has a name or a key of its own."""
        if self.label is None:
            return None
        is_an_ordinary_record = self._is_like_a_record and self.has_a_date
        has_a_name = self.label.has_words_of_its_own or (is_an_ordinary_record and self.has_label_as_a_note)
        if self.has_its_own_key or (has_a_name and self.label.kind is not Kind.FIGURE):
            return None
        if self.label.kind is Kind.TOTAL and self.label.has_a_code and self._is_like_a_record:
            return Kind.IN_A_NAME
        if self.label.kind is Kind.COUNT_OR_NAME and not self._is_like_a_record:
            return Kind.COUNT
        return self.label.kind

    def verdict(self, *, file_has_totals: bool = False) -> Verdict:
        """`file_has_totals` says that another row closes the file with a total beyond doubt."""
        match self.kind:
            case Kind.TOTAL | Kind.SUBTOTAL | Kind.AFTER_ITS_ROWS:
                return self._with_a_label(file_has_totals=file_has_totals)
            case Kind.IN_A_NAME:
                return self._with_a_label_in_a_name(file_has_totals=file_has_totals)
            case Kind.COUNT if self.is_last and self._has_a_whole_number:
                return Verdict.NOT_A_RECORD if self.match else Verdict.DISAGREES
            case Kind.COUNT_OR_NAME if self.match:
                return Verdict.NOT_A_RECORD if file_has_totals else Verdict.DOUBT
            case Kind.FIGURE if self._has_a_number:
                return Verdict.DOUBT
            case Kind.FIGURE_OR_NAME if self._has_a_number and (self._is_at_an_end or not self._is_like_a_record):
                return Verdict.DOUBT
        return self._without_a_label()

    @property
    def _has_a_number(self) -> bool:
        return bool(self.values or self.loose_values)

    @property
    def _has_a_whole_number(self) -> bool:
        return any(value == int(value) for value in [*self.values.values(), *self.loose_values])

    @property
    def _is_like_a_record(self) -> bool:
        return self.is_valid and not self.lacks

    @property
    def _is_at_an_end(self) -> bool:
        return self.is_last or not self.count

    def _with_a_label(self, *, file_has_totals: bool) -> Verdict:
        if not self.match and self.may_be_a_child and not (self.is_last and self._has_a_number):
            return Verdict.DOUBT
        if not self._has_a_number:
            return Verdict.DOUBT if self.is_valid and (self.lacks or self.is_last) else Verdict.RECORD
        is_set_apart = bool(self.lacks) or self.is_last or self.kind is not Kind.TOTAL
        if not self.match:
            is_ordinary = self._is_like_a_record and (self.has_a_date or not self.is_last)
            may_be_a_name = self.kind is Kind.AFTER_ITS_ROWS and is_ordinary and not file_has_totals
            return Verdict.DISAGREES if is_set_apart and not may_be_a_name else Verdict.RECORD
        if not self.is_valid or file_has_totals or self.kind is Kind.SUBTOTAL:
            return Verdict.NOT_A_RECORD
        # One amount can equal the one before it by chance, and a supplier can be called Total.
        if self.match.rows > 1:
            is_certain = is_set_apart
        else:
            is_certain = bool(self.lacks) and (self.is_last or self.kind is not Kind.TOTAL)
        return Verdict.NOT_A_RECORD if is_certain else Verdict.DOUBT

    def _with_a_label_in_a_name(self, *, file_has_totals: bool) -> Verdict:
        if self.match and (self.match.rows > 1 or not self.match.is_of_all):
            is_certain = self.lacks and (file_has_totals or not self.is_valid)
            return Verdict.NOT_A_RECORD if is_certain else Verdict.DOUBT
        if not self._has_a_number:
            return Verdict.RECORD
        could_close_the_file = self.is_last and self.stands_out and not self.has_a_date
        return Verdict.DOUBT if self.lacks or could_close_the_file else Verdict.RECORD

    def _without_a_label(self) -> Verdict:
        label = self.label
        if label and label.kind in (Kind.TOTAL, Kind.SUBTOTAL) and self._has_a_number:
            says_it_plainly = label.is_grand or label.kind is Kind.SUBTOTAL
            if self.lacks or (says_it_plainly and not self.has_its_own_key):
                return Verdict.DOUBT
        if self.lacks and self._has_a_number and self.is_last and self.follows_a_total:
            return Verdict.DOUBT
        match = self.match
        if not match or match.rows < 2 or not match.value:
            return Verdict.RECORD
        has_words = any(character.isalpha() for cell in self.line.cells for character in cell)
        if self.lacks > 1 and not self.is_valid and not self.has_a_date and not has_words:
            return Verdict.NOT_A_RECORD  # it has nothing but numbers, so no record is lost
        if self.lacks or self.label or (self.is_last and self.stands_out):
            return Verdict.DOUBT
        return Verdict.RECORD
