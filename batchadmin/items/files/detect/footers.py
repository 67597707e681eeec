"""Tells a footer from a last record that is cut off or incomplete, which must stay a reject."""

import re
from collections.abc import Iterator, Sequence

from batchadmin.items.files.detect.labels import Kind, label_of
from batchadmin.items.files.detect.row_check import RowCheck
from batchadmin.items.files.detect.verdicts import Verdict
from batchadmin.items.files.layout import Line
from batchadmin.items.values.dates import date_readings
from batchadmin.items.values.numbers import number_readings
from batchadmin.items.values.rules import TextRule

MAX_FOOTER_LINES = 100

_FOOTER_WORDING = re.compile(
    r"""
    ^(?: [-=*_~]{3} | \*\* | \*\s | \#\s | // | © | \(c\)\s | \x1a )          # a rule, a footnote or a comment
    | ^\W*(?: end | eof | ende | fin | einde | fine )\W*$
    | ^\W*(?: end\ of | ende\ d\w+ | fin\ d\w* )\ (?:the\ )?
        (?: report | file | data | statement | list | export | extract | records | transactions | batch | document
          | berichts | datei | liste | rapport | fichier | relevé | informe | archivo )\b
    | ^\W*(?: page | seite | pagina | página )\ \d
    | ^\W*(?: report\ | file\ | data\ )?
        (?: generated | printed | exported | created | downloaded | produced | prepared | extracted | run
          | last\ updated | erstellt | gedruckt | généré | imprimé | generado )
        (?: \s*: | \ (?: on | at | by | from | with | am | le | el | date | time )\b
          | \ \d\d?[-./: ]\w+[-./: ]\d | \ \d{4}- )
    | ^\W*(?: sources? | notes? | n\.?b\.? | disclaimer | copyright | hinweis | quelle | stand )
        \s*(?: [:©] | \d+[:.)] | \d{4} )
    | \ (?-i: is | are | was | were | has\ been | have\ been | sind | sont )\ \w    # a sentence, rather than a name
    | ^thank\ you(?: \W*$ | \ for\b ) | ^thanks\ for\b
    | \ (?: includes? | excludes? )\ \w | ^please\ (?-i:[a-z]) | ^all\ (?: amounts | figures | prices | values )\b
    | \bconfidential(?: \s*$ | \s*[^\w\s] | \ and\b ) | \ball\ rights\ reserved\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_WORD = re.compile(r"[^\W\d_]{2,}")


def _text_of(row: Sequence[str]) -> str:
    return " ".join(filter(None, map(str.strip, row)))


def reads_as_a_footer(row: Sequence[str]) -> bool:
    return bool(_FOOTER_WORDING.search(_text_of(row)))


def is_a_remark(row: Sequence[str], check: RowCheck) -> bool:
    """Whether the row has no amount, and is either invalid or a single cell in the words of a footer."""
    if any(position < len(row) and number_readings(row[position].strip()) for position in check.quantities):
        return False
    filled = sum(1 for cell in row if cell.strip())
    if check.would_load(row):
        return filled == 1 and check.named_width > 1 and reads_as_a_footer(row)
    return filled <= max(2, check.named_width // 2) or not any(map(_is_a_value, row))


def _is_a_value(cell: str) -> bool:
    return bool(number_readings(cell.strip()) or date_readings(cell.strip()))


def closing_rows(tail: Sequence[Line], check: RowCheck) -> list[Line]:
    """The rows at the end of the file that no ordinary record follows."""
    closing: list[Line] = []
    has_a_label = False
    for line in reversed(tail):
        label = label_of(line.cells)
        is_labelled = label is not None and label.kind is not Kind.IN_A_NAME and not label.has_words_of_its_own
        if not is_labelled and not is_a_remark(line.cells, check):
            if not has_a_label:
                closing.append(line)
            break
        has_a_label = has_a_label or is_labelled
        closing.append(line)
    return closing[::-1]


def judge_footers(
    closing: Sequence[Line], check: RowCheck, totals: set[int], *, ends: set[int], gaps: set[int]
) -> Iterator[tuple[Line, Verdict]]:
    """Yields each closing row that is a footer, or may be one.

    `totals` are the lines that are dealt with as totals. No record can follow a line in `ends`. `gaps` are the lines
    that come after an unusual empty row.
    """
    has_ended = False  # whether a total or a footer has shown that the records are over
    is_set_apart = False
    for line in closing:
        row = line.cells
        is_set_apart = is_set_apart or line.number in gaps
        if line.number in totals:
            has_ended = has_ended or line.number in ends
        elif not is_a_remark(row, check):
            if _has_values_in_other_columns(row, check):
                yield line, Verdict.DOUBT
        elif check.would_load(row):
            yield line, Verdict.DOUBT
        elif _begins_like_a_record(row, check):
            continue
        elif _has_a_bad_amount(row, check):
            if has_ended or is_set_apart or reads_as_a_footer(row):
                yield line, Verdict.DOUBT
        elif check.has_children and not has_ended and not reads_as_a_footer(row):  # the last record's last line?
            yield line, Verdict.DOUBT
        elif has_ended or _is_plainly_a_footer(row, check, is_set_apart=is_set_apart):
            has_ended = True
            yield line, Verdict.NOT_A_RECORD
        elif is_set_apart:
            yield line, Verdict.DOUBT


def _begins_like_a_record(row: Sequence[str], check: RowCheck) -> bool:
    """Whether it has a date or a number where records do, or a key and a note that reads like a sentence."""
    if any(position < len(row) and _is_a_value(row[position]) for position in check.typed):
        return not _FOOTER_WORDING.match(_text_of(row))
    filled = [cell for cell in row if cell.strip()]
    return len(filled) > 1 and not _FOOTER_WORDING.match(_text_of(row)) and not reads_as_a_footer(filled[:1])


def _has_a_bad_amount(row: Sequence[str], check: RowCheck) -> bool:
    """It has a record's shape and required values, with something else where the amount belongs."""
    if not check.has_the_shape(row) or check.named_width == 1 or not any(row[at].strip() for at in check.quantities):
        return False
    return all(row[position].strip() for position, column in check.columns.items() if column.required)


def _is_plainly_a_footer(row: Sequence[str], check: RowCheck, *, is_set_apart: bool) -> bool:
    if reads_as_a_footer(row):
        return True
    if not _text_of(row):  # it had only null markers
        return False
    position, text = next((position, cell.strip()) for position, cell in enumerate(row) if cell.strip())
    words = len(_WORD.findall(text))
    if is_set_apart and words > 2:
        return True
    rule = check.rules.get(position)
    is_too_long = isinstance(rule, TextRule) and len(text) > (rule.typed_by.max_length or len(text))
    return words > 1 and (position in check.typed or is_too_long)


def _has_values_in_other_columns(row: Sequence[str], check: RowCheck) -> bool:
    """Whether it has a word where a date belongs, and a date somewhere else."""
    has_a_word = any(at < len(row) and _WORD.search(row[at]) and not _is_a_value(row[at]) for at in check.dates)
    return has_a_word and any(date_readings(cell.strip()) for at, cell in enumerate(row) if at not in check.dates)
