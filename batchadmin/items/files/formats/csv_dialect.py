"""The characters that give a CSV file its structure."""

import csv
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from batchadmin.errors import InvalidJobParameters, UnreadableInput
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.option_fields import NONE, character_of
from batchadmin.items.files.questions import answer
from batchadmin.ways_forward import ByHand, WayForward

SEPARATORS = (",", ";", "\t", "|")  # those that are tried if none is given


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote_char: str
    escape_char: str
    keeps_padding: bool = False

    @classmethod
    def of(cls, layout: Layout) -> "Dialect":
        return cls(layout.separator, layout.quote_char, layout.escape_char, layout.exact_text)

    def reader(self, lines: Iterable[str], *, strict: bool = True) -> Any:
        """It is strict, because a stray quote would otherwise swallow the records after it."""
        if self.escape_char:
            lines = map(self._with_plain_escapes_doubled, lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote_char or None,
            quoting=csv.QUOTE_MINIMAL if self.quote_char else csv.QUOTE_NONE,
            escapechar=self.escape_char or None,
            skipinitialspace=not self.keeps_padding,
            strict=strict,
        )

    def _with_plain_escapes_doubled(self, line: str) -> str:
        """The csv module drops an escape before any character, which would change C:\\temp and \\N."""
        escape = self.escape_char
        if escape not in line:
            return line
        special = (self.separator, self.quote_char, escape, "\r", "\n")

        def kept(found: re.Match[str]) -> str:
            return found[0] if found[1] and found[1] in special else escape + found[0]

        return re.sub(f"{re.escape(escape)}(.?)", kept, line, flags=re.DOTALL)

    def invalid_record(self, line: int, text: str, error: csv.Error) -> UnreadableInput:
        """`text` is the record's first line."""
        ways: list[WayForward] = [ByHand("look for a quote that is not closed or not doubled")]
        if self.quote_char and not self.escape_char and f"\\{self.quote_char}" in text:
            ways.append(answer("escape_char", "\\", "if the file writes a backslash before quotes in its text"))
        elif self.quote_char and self.quote_char in text:
            ways.append(quotes_are_text())
        return UnreadableInput(f"The record at line {line:,} is not valid CSV ({error}).", ways)


def quotes_are_text() -> WayForward:
    return answer("quote_char", NONE, "if every quote in the file is ordinary text")


def dialects_allowed_by(options: Mapping[str, Any]) -> list[Dialect]:
    quote_char = character_of(options.get("quote_char") or '"')
    escape_char = character_of(options.get("escape_char") or NONE)
    if escape_char == quote_char:  # a doubled quote always stands for one
        escape_char = ""
    separators = [character_of(options["separator"])] if options.get("separator") else SEPARATORS
    dialects = [Dialect(each, quote_char, escape_char) for each in separators if each not in (quote_char, escape_char)]
    if not dialects:
        raise InvalidJobParameters(
            "The separator must differ from the quote character and the escape character.",
            command_line_cause="The separator must differ from quote_char and escape_char.",
        )
    return dialects
