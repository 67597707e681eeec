"""Asks about a file whose amounts have their sign somewhere else than in a minus."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect import sign_words
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.option_fields import BLANK, NONE
from batchadmin.items.files.questions import answer
from batchadmin.items.files.records import Records
from batchadmin.items.files.signs import is_negative, is_zero_or_empty, split_marker
from batchadmin.items.values.numbers import has_only_digits, number_readings
from batchadmin.text import quoted

_MOST_VALUES = 30  # a column with more kinds of value than this does not hold markers
_NOT_ABOUT_SIGNS = {"card", "method"}  # words of a header, as in "Card type"
_ONE_OF_THEIR_LETTERS = re.compile("[cdhs]", re.IGNORECASE)


class _Markers:
    """The debit and credit markers that have been seen in one column, by their text in lower case."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.as_written: dict[str, str] = {}
        self.examples: dict[str, str] = {}
        self.amounts_are_negative: dict[str, set[bool]] = defaultdict(set)

    def add(self, marker: str, amount: str, records: Records, index: int, position: int) -> None:
        word = marker.casefold()
        self.counts[word] += 1
        _note_sign(self.amounts_are_negative[word], amount)
        if word not in self.as_written:
            self.as_written[word] = marker
            self.examples[word] = records.example(index, position)

    def question(self, problem: str, one_side: str, other_side: str | None) -> UnreadableInput:
        """Any third marker is left for the operator to add, and its records are rejected until then."""

        def signs(own: str, other: str) -> str:
            sides = {one_side: own} if other_side is None else {one_side: own, other_side: other}
            return ";".join(f"{self.as_written.get(word, word) or BLANK}={sign}" for word, sign in sides.items())

        name = quoted(self.as_written[one_side])
        return UnreadableInput(
            f"{problem}, and nothing says which amounts are negative.",
            [
                answer("signs", signs("-", "+"), f"if {name} is negative"),
                answer("signs", signs("+", "-"), f"if {name} is positive"),
                answer("signs", NONE, "if that is not a sign"),
            ],
        )


class SignSurvey:
    def __init__(self, layout: Layout, amounts: Mapping[str, int]) -> None:
        """`amounts` has the position of each decimal field."""
        self._layout = layout
        self._amounts = list(amounts.values())
        self._beside: dict[int, _Markers] = {}
        self._flags: dict[int, _Markers] = {}
        self._has_unmarked: set[int] = set()
        self._subtracted: dict[str, set[bool]] = {
            name: set() for name, (operator, _) in layout.second_columns.items() if operator == "-"
        }
        if amounts and not layout.second_columns and not layout.record_types.get("columns"):
            used = layout.used_positions
            self._flags = {
                at: _Markers()
                for at, name in enumerate(layout.header)
                if name and at not in used and _NOT_ABOUT_SIGNS.isdisjoint(sign_words.words_of(name))
            }

    def add(self, records: Records) -> None:
        for position in self._amounts:
            self._add_markers_beside(records, position)
        for position in list(self._flags):
            self._add_flags(records, position)
        for name, are_negative in self._subtracted.items():
            for cell in records.column(self._layout.second_columns[name][1]):
                if not is_zero_or_empty(cell):
                    _note_sign(are_negative, cell.strip())

    def _add_markers_beside(self, records: Records, position: int) -> None:
        cells = records.column(position)
        if has_only_digits(cells) or not _ONE_OF_THEIR_LETTERS.search("".join(cells)):
            self._has_unmarked.add(position)
            return
        for index, cell in enumerate(cells):
            amount, marker = split_marker(cell.strip(), sign_words.WORDS_BESIDE_AN_AMOUNT)
            if marker:
                self._beside.setdefault(position, _Markers()).add(marker, amount, records, index, position)
            elif not is_zero_or_empty(amount):
                self._has_unmarked.add(position)

    def _add_flags(self, records: Records, position: int) -> None:
        cells = records.column(position)
        markers = self._flags[position]
        distinct = set(cells)
        if len(distinct) > _MOST_VALUES or len(markers.counts) > _MOST_VALUES:
            del self._flags[position]
            return
        words = {cell.strip().casefold() for cell in distinct}
        if sign_words.ALL.isdisjoint(words) and not _names_a_pair(self._layout.header[position]):
            markers.counts.update(words)
            return
        for index, cell in enumerate(cells):
            amounts = (records.rows[index][at].strip() for at in self._amounts)
            amount = next((each for each in amounts if not is_zero_or_empty(each)), None)
            if amount:
                markers.add(cell.strip(), amount, records, index, position)

    def refuse_doubt(self) -> None:
        header = self._layout.header
        for position, markers in self._beside.items():
            one_side, other_side = sign_words.pair_among(markers.counts) or (next(iter(markers.counts)), None)
            if other_side is None and position in self._has_unmarked:
                other_side = ""
            raise markers.question(f"{markers.examples[one_side]} has a marker", one_side, other_side)
        for position, markers in self._flags.items():
            pair = _pair_that_gives_the_sign(header[position], markers)
            if not pair and self._layout.signs:  # its markers were not found, so any others would pass for blank
                pair = next(((word, "") for word in markers.as_written if word in sign_words.ALL), None)
            if pair:
                problem = f"The column {quoted(header[position])} has {markers.examples[pair[0]]}"
                raise markers.question(problem, *pair)
        for name, are_negative in self._subtracted.items():
            if are_negative == {True}:
                first, second = header[self._layout.positions[name]], header[self._layout.second_columns[name][1]]
                raise UnreadableInput(
                    f"Every amount in {quoted(second)} is negative already, so subtracting would make it positive.",
                    [
                        answer("columns", f"{name}={first} + {second}", "to keep those signs"),
                        answer("signs", NONE, "if they are to be subtracted all the same"),
                    ],
                )


def _note_sign(are_negative: set[bool], amount: str) -> None:
    """Adds whether the amount is negative. A zero such as $0.00, or a text such as n/a, has no sign to add."""
    negative = is_negative(amount)
    if negative not in are_negative and any(number_readings(amount).values()):
        are_negative.add(negative)


def _names_a_pair(header: str) -> bool:
    """Whether the header names both sides, as Dr/Cr does. S&H and "In or out of borough" do not count."""
    words = sign_words.words_of(header) - {"or"}
    return sign_words.pair_among(words) is not None and len(words) <= 3 and "&" not in header


def _pair_that_gives_the_sign(header: str, markers: _Markers) -> tuple[str, str | None] | None:
    """The column's two markers. None if it has no pair, or if the amounts of one side have a minus already."""
    pair = _pair_in(header, markers)
    if pair is None:
        return None
    sides = [markers.amounts_are_negative[word] for word in pair if word is not None]
    seen = list(chain.from_iterable(sides))
    one_side_is_all_negative = {True} in sides
    is_signed_already = one_side_is_all_negative and (False in seen or len(seen) == 1)
    return None if is_signed_already else pair


def _pair_in(header: str, markers: _Markers) -> tuple[str, str | None] | None:
    """The two markers, if the column has both words of a pair or its header names one. The first is not blank."""
    seen = markers.as_written
    marked_rows = markers.counts.total() - markers.counts[""]
    for debit, credit in sign_words.PAIRS:
        # Grades and sizes are single letters too, so a pair of letters must be in most of the rows.
        is_nearly_all = markers.counts[debit] + markers.counts[credit] > 0.7 * marked_rows
        if debit in seen and credit in seen and (len(debit) > 1 or is_nearly_all):
            return debit, credit
    commonest = sorted(seen, key=lambda word: -markers.counts[word])[:2]
    if not _names_a_pair(header) or not any(commonest):
        return None
    credit_word_for = dict(reversed(sign_words.PAIRS))  # reversed, so that a debit word's first pair wins
    if len(commonest) == 2:
        one, other = sorted(commonest, key=lambda word: (not word, word not in credit_word_for))
        return one, other
    (only,) = commonest
    if only in credit_word_for:
        return only, credit_word_for[only]
    return None if only in sign_words.ALL else (only, None)
