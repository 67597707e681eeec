"""Leaves a file's totals, footers and repeated headers out of its records, or asks about them."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect.first_look import FirstLook
from batchadmin.items.files.detect.footers import MAX_FOOTER_LINES, closing_rows, judge_footers
from batchadmin.items.files.detect.labels import Kind
from batchadmin.items.files.detect.repeated_headers import RepeatedHeaders
from batchadmin.items.files.detect.row_check import RowCheck
from batchadmin.items.files.detect.totals import TotalsFinder
from batchadmin.items.files.detect.verdicts import Candidate, Verdict
from batchadmin.items.files.layout import Layout, Line
from batchadmin.items.files.option_fields import NONE, lines_text, parse_lines
from batchadmin.items.files.questions import answer
from batchadmin.items.files.record_rows import Source
from batchadmin.items.files.records import Records
from batchadmin.text import counted
from batchadmin.ways_forward import ByHand, WayForward

_MOST_LINES_IN_AN_ANSWER = 200
_MOST_LINES_IN_A_SENTENCE = 10


class NonRecords:
    """Watches the survey's first pass. It reads the file again only if there may be totals to add up."""

    def __init__(self, source: Source, layout: Layout, check: RowCheck, options: Mapping[str, Any]) -> None:
        self._source = source
        self._layout = layout
        self._check = check
        self._skipped = parse_lines(options.get("skip_lines"))
        self._kept = parse_lines(options.get("keep_lines"))
        is_declared = bool(layout.record_types.get("known"))
        has_only_records = source.format.has_only_records
        self._looks_for_totals = not is_declared and options.get("totals_rows") != NONE
        self._looks_for_footers = not is_declared and not has_only_records and options.get("footer_lines") is None
        self._headers = None
        if layout.has_header and not has_only_records and not options.get("exact_text"):
            self._headers = RepeatedHeaders(layout, check, self._kept)
        self._first_look = FirstLook(check)
        self._grand_totals: set[int] = set()  # their lines
        self._last_batches: deque[Records] = deque(maxlen=2)

    def add(self, records: Records, mark: str | None) -> None:
        """`mark` is the likeliest decimal mark so far."""
        if self._headers:
            self._headers.add(records)
        if self._looks_for_totals:
            self._first_look.add(records, mark)
        self._last_batches.append(records)

    def left_out(self, mark: str | None) -> Layout:
        """The layout with the rows that are not records left out. It is the same object if there are none."""
        layout = self._layout
        headers = self._headers.found if self._headers else []
        layout = layout.leaving_out("repeated header", headers)
        are_headers = {line.number for line in headers}
        tail = [line for line in self._tail() if line.number not in are_headers]
        closing = [line for line in closing_rows(tail, self._check) if line.number not in self._kept]

        doubts: list[tuple[Line, str]] = []
        if self._looks_for_totals and self._needs_adding_up(closing, mark):
            layout = self._without_totals(layout, closing, mark, doubts)
        if self._looks_for_footers:
            taken = {*layout.left_out.get("total", ()), *(line.number for line, _ in doubts)}
            ends = {*self._grand_totals, *(line.number for line, _ in doubts)}
            verdicts = list(judge_footers(closing, self._check, taken, ends=ends, gaps=_after_an_unusual_gap(tail)))
            layout = layout.leaving_out(
                "footer", (line for line, verdict in verdicts if verdict is Verdict.NOT_A_RECORD)
            )
            doubts += [(line, "could be a footer") for line, verdict in verdicts if verdict is Verdict.DOUBT]
        if doubts:
            raise self._question(doubts)
        return layout

    def _tail(self) -> list[Line]:
        lines = [
            records.line(index)
            for records in self._last_batches
            for index in range(max(len(records) - MAX_FOOTER_LINES, 0), len(records))
        ]
        return lines[-MAX_FOOTER_LINES:]

    def _needs_adding_up(self, closing: Sequence[Line], mark: str | None) -> bool:
        # An amount that is made of two columns is not known until the mark is.
        if len(self._last_batches) < 2 or len(closing) != 1 or self._layout.second_columns:
            return True
        return self._first_look.may_have_totals(closing[0], mark)

    def _without_totals(
        self, layout: Layout, closing: Sequence[Line], mark: str | None, doubts: list[tuple[Line, str]]
    ) -> Layout:
        finder = TotalsFinder(
            self._check, mark, {line.number for line in closing}, self._kept, layout.left_out.get("skipped", ())
        )
        for records, _ in self._source.batches(layout.with_decimal_mark(mark)):
            finder.add(records)
        totals = []
        for candidate, verdict in finder.verdicts():
            if verdict is Verdict.DISAGREES and not doubts:  # after a doubt, the sums may be at fault
                raise self._disagreement(candidate, finder.first_unreadable)
            if verdict is Verdict.DOUBT:
                doubts.append((candidate.line, _why_in_doubt(candidate)))
            elif verdict is Verdict.NOT_A_RECORD:
                totals.append(candidate.line)
                if candidate.kind not in (Kind.SUBTOTAL, Kind.AFTER_ITS_ROWS):
                    self._grand_totals.add(candidate.line.number)
                layout = self._with_control(layout, candidate, finder.count)
        return layout.leaving_out("total", totals)

    def _with_control(self, layout: Layout, candidate: Candidate, count: int) -> Layout:
        match = candidate.match
        if not match or not match.is_of_all:
            return layout
        covers_the_file = match.rows == count or (candidate.is_last and match.rows >= count - 1)
        if not covers_the_file:
            return layout
        what = "number of records" if match.position is None else f"sum of {self._field_at(match.position)}"
        return layout.with_control(what, match.value, f"line {candidate.line.number:,}")

    def _field_at(self, position: int) -> str:
        return next(name for name, each in self._layout.positions.items() if each == position)

    def _disagreement(self, candidate: Candidate, first_unreadable: int | None) -> UnreadableInput:
        said, found = _what_disagrees(candidate, self._check)
        problem = f"{self._layout.describe(candidate.line)} says {said}, but {found}"
        if first_unreadable:
            problem += f", without line {first_unreadable:,}, whose amount cannot be read"
        ways = self._answers([candidate.line.number], "if it is a record", "if it is not meant to add these rows up")
        return UnreadableInput(f"{problem}.", [ByHand("check that the file is whole and right"), *ways])

    def _question(self, doubts: Sequence[tuple[Line, str]]) -> UnreadableInput:
        (first, why), *others = sorted(doubts, key=lambda doubt: doubt[0].number)[:_MOST_LINES_IN_AN_ANSWER]
        problem = f"{self._layout.describe(first)} {why}, but it could also be a record."
        numbers = [first.number, *(line.number for line, _ in others)]
        if not others:
            return UnreadableInput(problem, self._answers(numbers, "if it is a record", "if it is not a record"))
        if len(others) > _MOST_LINES_IN_A_SENTENCE:
            problem += f" The same doubt holds for {len(doubts) - 1:,} more lines."
        else:
            problem += f" The same doubt holds for {'line' if len(others) == 1 else 'lines'} {lines_text(numbers[1:])}."
        ways = self._answers(numbers, "if they are all records", "if none of them is a record")
        if len(doubts) > len(numbers):
            ways.append(answer("totals_rows", NONE, "if the file has no totals at all"))
        return UnreadableInput(problem, ways)

    def _answers(self, lines: Iterable[int], if_kept: str, if_skipped: str) -> list[WayForward]:
        """The two answers. Each repeats the lines that were given before, since it replaces that option's value."""
        return [
            answer("keep_lines", lines_text({*self._kept, *lines}), if_kept),
            answer("skip_lines", lines_text({*self._skipped, *lines}), if_skipped),
        ]


def _why_in_doubt(candidate: Candidate) -> str:
    if candidate.match and candidate.match.position is None:
        return "has the number of the file's rows, as a trailer would"
    if candidate.match:
        return f"has the sum of {counted(candidate.match.rows, 'other row')}, as a total would"
    if candidate.label is None:
        return "follows the total"
    return "is labelled like a total or a balance"


def _what_disagrees(candidate: Candidate, check: RowCheck) -> tuple[str, str]:
    position = next((each for each in [*check.amounts, *check.quantities] if each in candidate.values), None)
    value: Decimal = candidate.loose_values[-1] if position is None else candidate.values[position]
    if position is None and check.quantities:
        position = (check.amounts or check.quantities)[0]
    if position is None or candidate.kind is Kind.COUNT:
        return f"{value:,}", f"the file has {counted(candidate.count, 'record')}"
    if candidate.is_last:
        return f"{value:,}", f"the file's rows add up to {candidate.sums[position]:,}"
    return f"{value:,}", f"its rows add up to {candidate.sums_since_last_total[position]:,}"


def _after_an_unusual_gap(tail: Sequence[Line]) -> set[int]:
    """The lines that follow an empty row. None count if the file has an empty row after every record."""
    gaps = {
        line.number
        for above, line in pairwise(tail)
        if line.number - above.number > 1 + sum(cell.count("\n") for cell in above.cells)
    }
    return gaps if len(gaps) < max(len(tail) - 1, 2) else set()
