"""A currency sign is dropped from an amount only if that loses nothing."""

from collections.abc import Iterator, Mapping, Sequence

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect.header import ExpectedColumn
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.records import Records
from batchadmin.items.values.numbers import currencies_of, has_only_digits
from batchadmin.items.values.rules import DecimalRule
from batchadmin.text import quoted

CURRENCY_FIELD = "currency"


def _signed(cells: Sequence[str]) -> Iterator[tuple[int, frozenset[str]]]:
    """The cells that have a currency sign, with the currencies that it can stand for."""
    if has_only_digits(cells):
        return
    for row, cell in enumerate(cells):
        if codes := currencies_of(cell.strip()):
            yield row, codes


def contradictions(cells: Sequence[str], currencies: Sequence[str]) -> dict[int, str]:
    """By row, the amounts whose sign disagrees with the currency column, which may hold a code or a sign."""
    problems = {}
    for row, codes in _signed(cells):
        currency = currencies[row].strip()
        if currency.upper() not in codes and currencies_of(f"{currency}1") != codes:
            problems[row] = f"{quoted(cells[row].strip())} is not in the record's currency, {quoted(currency)}"
    return problems


class CurrencySurvey:
    """Without a currency column, the amounts of one column must all be in one currency."""

    def __init__(self, layout: Layout, expected: Mapping[str, ExpectedColumn]) -> None:
        # By column, an example of each currency sign that has been seen in it.
        self._examples: dict[int, dict[frozenset[str], str]] = {}
        self._mixture: str | None = None
        self._names = {position: name for name, position in layout.positions.items()}
        if any(name.rpartition(".")[2] == CURRENCY_FIELD for name in layout.positions):
            return
        for name, position in layout.positions.items():
            if isinstance(expected[name].rule, DecimalRule):
                of_the_import = map(frozenset, layout.currencies.get(name, ()))  # if these are its mended rejects
                self._examples[position] = dict.fromkeys(of_the_import, "The amounts of the import")

    @property
    def seen(self) -> dict[str, list[list[str]]]:
        return {self._names[at]: sorted(map(sorted, signs)) for at, signs in self._examples.items() if signs}

    def add(self, records: Records) -> None:
        for position, examples in self._examples.items():
            for row, codes in _signed(records.column(position)):
                if codes in examples:
                    continue
                examples[codes] = records.example(row, position)
                for other, example in examples.items():
                    if not other & codes and not self._mixture:
                        self._mixture = f"{example} and {examples[codes]} are in different currencies"

    def refuse_a_mixture(self) -> None:
        if self._mixture:
            raise UnreadableInput(
                f"{self._mixture}, and this job does not read a currency field; "
                "split the file, and load one currency at a time."
            )
