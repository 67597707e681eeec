"""The words by which a row says that it sums up other rows, in the common languages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from batchadmin.items.values.dates import date_readings
from batchadmin.items.values.numbers import currencies_of, number_readings

_TOTAL = """total totals totale totales totali totaux totais totaal totalen totalt totalsumma sum summe summa suma soma
somme somma gesamt gesamtsumme gesamtbetrag insgesamt endsumme gesamtergebnis eindtotaal grandtotal yhteensä razem
ogółem celkem összesen toplam jumlah σύνολο итого итог всего 合計 合计 総計 总计 總計 합계 총계 المجموع trailer trl"""
_SUBTOTAL = """subtotal subtotals subtotale subtotaal zwischensumme teilergebnis ergebnis delsumma mellemtotal välisumma
小計 小计 소계"""
_COUNT = "count records rows lines transactions entries anzahl datensätze zeilen lignes registros aantal"
_BALANCE = "balance saldo solde kontostand endsaldo anfangssaldo eindsaldo beginsaldo"
# These can stand beside a label without making it a name.
_FILLER = """grand general général generale geral gran sub sous net netto gross brutto overall final running page report
file batch control amount amounts value spend spent due paid payable payments payment items item number no of for the
all in ht ttc exported closing opening ending starting beginning account statement new old previous current
available forward brought carried neuer alter inicial initial"""

_TOTAL_WORDS = frozenset(_TOTAL.split())
_SUBTOTAL_WORDS = frozenset(_SUBTOTAL.split())
_COUNT_WORDS = frozenset(_COUNT.split())
_BALANCE_WORDS = frozenset(_BALANCE.split())
_LABEL_WORDS = _TOTAL_WORDS | _SUBTOTAL_WORDS
_FILLER_WORDS = frozenset(_FILLER.split())

# Every word for a total holds one of these, so a text without any has none.
STEMS = ["tota", "sum", "som", "gesamt", "ergebnis"]
STEMS += [word for word in _LABEL_WORDS if not any(stem in word for stem in STEMS)]
ANY_LABEL_WORD = re.compile(rf"\b(?:{'|'.join(sorted(_LABEL_WORDS))})\b")

_JSON_STARTS = ("{", "[{", '["')
_WORD = re.compile(r"[^\W\d_]+")
_NUMBER = re.compile(r"-?\d(?:[\d.,']*\d)?")


class Kind(Enum):
    BARE = "only a label, such as Total or Summe"
    SUBTOTAL = "a word for a subtotal, or a label beside the name that the rows above have"
    IN_A_NAME = "a label among other words, as in Total Gas Ltd"
    COUNT = "a label for the number of records"
    BALANCE = "a label for an account's balance"


@dataclass(frozen=True)
class Label:
    kind: Kind
    numbers: Sequence[str]  # those in the label's own cell, as in "Total: 175.00"
    has_words_of_its_own: bool  # in another cell, as a record would


def label_of(row: Sequence[str], previous: Sequence[str]) -> Label | None:
    """`previous` is the record above. A total may repeat its values, such as the supplier or the currency."""
    repeated = {cell.strip().casefold() for cell in previous}
    texts = [text for text in map(str.strip, row) if _WORD.search(text) and not _is_a_value(text)]
    for text in texts:
        if kind := _kind_of(text, repeated):
            others = [other for other in texts if other is not text and other.casefold() not in repeated]
            has_own_words = any(
                _kind_of(other, repeated) in (None, Kind.IN_A_NAME) and not _is_filler(other) for other in others
            )
            return Label(kind, _NUMBER.findall(text), has_own_words)
    return None


def _is_a_value(text: str) -> bool:
    return bool(number_readings(text) or date_readings(text) or text.startswith(_JSON_STARTS))


def _is_filler(text: str) -> bool:
    return text.casefold() in _FILLER_WORDS or bool(currencies_of(f"1 {text.upper()}"))


def _kind_of(text: str, repeated: set[str]) -> Kind | None:
    found = list(_WORD.finditer(text))
    words = [each[0].casefold() for each in found]
    telling = {word for word in words if not _is_filler(word)}
    if telling and telling <= _BALANCE_WORDS:
        return Kind.BALANCE
    if telling & _COUNT_WORDS and telling <= _COUNT_WORDS | _TOTAL_WORDS | {"record", "row", "line"}:
        return Kind.COUNT
    if not telling & _LABEL_WORDS:
        return None
    if telling <= _LABEL_WORDS:
        is_a_subtotal = telling & _SUBTOTAL_WORDS or {"sub", "sous"} & set(words)
        return Kind.SUBTOTAL if is_a_subtotal else Kind.BARE
    labels = [each for each in found if each[0].casefold() in _LABEL_WORDS]
    before, after = text[: labels[0].start()], text[labels[-1].end() :]
    if not all(map(_is_filler, _WORD.findall(before))) and not all(map(_is_filler, _WORD.findall(after))):
        return None  # it is in the middle of a sentence
    names = {_trimmed(before), _trimmed(after), _trimmed(re.sub(r"^\W*(?:for|of|für|de|pour)\b", "", after))}
    return Kind.SUBTOTAL if (names - {""}) & set(map(_trimmed, repeated)) else Kind.IN_A_NAME


def _trimmed(text: str) -> str:
    return text.strip(" :-\u2013*().").casefold()
