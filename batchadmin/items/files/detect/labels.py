"""The words by which a row says that it sums up other rows, in the common languages."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum

from batchadmin.items.values.dates import MONTHS, date_readings
from batchadmin.items.values.numbers import currencies_of, number_readings


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TOTAL_WORDS = _words("""total totals totale totales totali totaux totais totaal totalen totalt totalsumma sum summe
    summa suma soma somme somma gesamt gesamtsumme gesamtbetrag insgesamt endsumme gesamtergebnis eindtotaal grandtotal
    yhteensä razem ogółem celkem összesen toplam jumlah σύνολο итого итог всего 合計 合计 総計 总计 總計 합계 총계
    المجموع trailer trl""")
_SUBTOTAL_WORDS = _words("""subtotal subtotals subtotale subtotaal zwischensumme teilergebnis ergebnis delsumma
    mellemtotal välisumma 小計 小计 소계""")
_LABEL_WORDS = _TOTAL_WORDS | _SUBTOTAL_WORDS
_EVERYDAY_WORDS = _words("sum suma soma trailer ergebnis")  # labels by themselves, but not in "Pension lump sum"
_GRAND_WORDS = _words("grand gran general général generale geral overall gesamtsumme endsumme eindtotaal grandtotal")
_COUNT_WORDS = _words("""count records rows lines transactions entries anzahl datensätze zeilen lignes registros
    aantal""")
_BALANCE_WORDS = _words("balance bal saldo solde")
_AVERAGE_WORDS = _words("average mean median minimum maximum mittelwert durchschnitt moyenne promedio gemiddelde")
_SIDE_WORDS = _words("credit credits debit debits receipts deposits withdrawals refunds income expenses soll haben")
# With one of these, a balance is the account's rather than a payment's note.
_OF_AN_ACCOUNT = _words("""opening closing ending starting beginning end forward fwd brought carried ledger f
    neuer alter nouveau ancien initial inicial iniziale finale anterior""")
_ACCOUNT_BALANCE_WORDS = _words("""kontostand endsaldo anfangssaldo schlusssaldo saldovortrag eindsaldo beginsaldo""")
_AMOUNT_WORDS = _words(
    "amount net gross due pay payable betrag rechnungsbetrag zahlbetrag netto brutto montant betalen"
)
# These can stand beside a label without making it a name.
_FILLER_WORDS = _GRAND_WORDS - _LABEL_WORDS | _AMOUNT_WORDS | frozenset(MONTHS)
_FILLER_WORDS |= _words("""sub sous final running page report file batch control amounts value spend spent paid payments
    payment items item number no of for the all in ht ttc exported affected selected returned found account statement
    new old previous current available month year period to te invoice expenditure
    cost costs charges incl excl vat tax""")

# Each word that can make a label in the middle of a file holds one of these, so a text without any has none.
_TELLING_WORDS = _LABEL_WORDS | (_BALANCE_WORDS - {"bal"}) | _ACCOUNT_BALANCE_WORDS | {"forward"}
STEMS = ["tota", "sum", "som", "gesamt", "ergebnis", "saldo"]
STEMS += sorted(word for word in _TELLING_WORDS if not any(stem in word for stem in STEMS))
ANY_LABEL_WORD = re.compile(rf"\b(?:{'|'.join(sorted(_TELLING_WORDS))})\b")

_JSON_STARTS = ("{", "[{", '["')
_WORD = re.compile(r"[^\W\d_]+")
_DAY = re.compile(rf"\d[-./]\d\d?[-./]\d|\d (?:{'|'.join(MONTHS)})\b", re.IGNORECASE)
_CODE = re.compile(r"(?<![\d.,])(?!(?:19|20)\d\d\b)\d{3,}\b(?![.,]\d)")
_NUMBER = re.compile(r"-?\d(?:[\d.,']*\d)?")


class Kind(Enum):
    TOTAL = "only a label, such as Total or Summe"
    SUBTOTAL = "a word for a subtotal"
    AFTER_ITS_ROWS = "a label beside the name that the rows above have"
    IN_A_NAME = "a label among other words, as in Total Gas Ltd"
    COUNT = "a label for the number of records"
    COUNT_OR_NAME = "one word that could also be a name, such as Records"
    FIGURE = "a figure that the rows above cannot confirm, such as Closing balance or Total debits"
    FIGURE_OR_NAME = "one that could also be a name or a note, such as Balance or Average"


@dataclass(frozen=True)
class Label:
    kind: Kind
    position: int
    numbers: Sequence[str]  # those in the label's own cell, as in "Total: 175.00"
    is_grand: bool
    has_a_code: bool  # a number that is no year or day, as in TOTAL 4021
    has_words_of_its_own: bool  # in another cell, as a record would


def label_of(row: Sequence[str], above: Sequence[str] = (), below: Sequence[str] = ()) -> Label | None:
    """A total may repeat the values of the rows around it, such as the supplier or the currency."""
    repeated = {cell.strip().casefold() for cell in above}
    texts = {at: text for at, text in enumerate(map(str.strip, row)) if _WORD.search(text) and not _is_a_value(text)}
    kinds = {at: _kind_of(text, repeated, below) for at, text in texts.items()}
    labelled = [at for at, kind in kinds.items() if kind]
    if not labelled:
        return None
    position = min(labelled, key=lambda at: kinds[at] is Kind.IN_A_NAME)
    kind = kinds[position]
    assert kind
    others = [at for at, text in texts.items() if at != position and text.casefold() not in repeated]
    return Label(
        kind,
        position,
        numbers=_NUMBER.findall(texts[position]),
        has_a_code=bool(_CODE.search(texts[position])),
        is_grand=not _GRAND_WORDS.isdisjoint(_words_in(texts[position])),
        has_words_of_its_own=any(kinds[at] in (None, Kind.IN_A_NAME) and not _is_filler(texts[at]) for at in others),
    )


def names_an_amount(text: str) -> bool:
    """Whether the text is only the name of an amount, such as "Net amount" or "Amount due"."""
    words = _words_in(text)
    return all(map(_is_filler, words)) and not _AMOUNT_WORDS.isdisjoint(words)


def _words_in(text: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(text)]


def _is_a_value(text: str) -> bool:
    return bool(number_readings(text) or date_readings(text) or text.startswith(_JSON_STARTS))


def _is_filler(text: str) -> bool:
    return text.casefold() in _FILLER_WORDS or bool(currencies_of(f"1 {text.upper()}"))


def _kind_of(text: str, repeated: Collection[str], below: Sequence[str]) -> Kind | None:
    words = _words_in(text)
    telling = {word for word in words if not _is_filler(word)}
    if not telling:
        return None
    if kind := _kind_of_balance(text, telling):
        return kind
    if set(words) <= _AVERAGE_WORDS | _AMOUNT_WORDS:
        return Kind.FIGURE_OR_NAME
    if text == "Trailer":  # a feed writes it in capitals
        return Kind.IN_A_NAME
    if telling & _COUNT_WORDS and telling <= _COUNT_WORDS | _TOTAL_WORDS | {"record", "row", "line"}:
        return Kind.COUNT_OR_NAME if text.isalpha() else Kind.COUNT
    if not telling & _LABEL_WORDS:
        return None
    if telling <= _LABEL_WORDS:
        is_a_subtotal = telling & _SUBTOTAL_WORDS or {"sub", "sous"} & set(words)
        return Kind.SUBTOTAL if is_a_subtotal else Kind.TOTAL
    names = _names_beside_label(text)
    if names & set(map(_trimmed, repeated)):
        return Kind.AFTER_ITS_ROWS
    if telling <= _LABEL_WORDS | _SIDE_WORDS | {"out"} or names & set(map(_trimmed, below)):
        return Kind.FIGURE
    return Kind.IN_A_NAME if names and telling & _LABEL_WORDS - _EVERYDAY_WORDS else None


def _kind_of_balance(text: str, telling: set[str]) -> Kind | None:
    if telling & _ACCOUNT_BALANCE_WORDS or telling in ({"brought", "forward"}, {"carried", "forward"}):
        return Kind.FIGURE
    if not telling & _BALANCE_WORDS:
        return None
    if telling & _OF_AN_ACCOUNT or _DAY.search(text):
        return Kind.FIGURE
    return Kind.FIGURE_OR_NAME if telling <= _BALANCE_WORDS else Kind.IN_A_NAME


def _names_beside_label(text: str) -> set[str]:
    """The texts before and after the label that could be a name. There are none in the middle of a sentence."""
    labels = [each for each in _WORD.finditer(text) if each[0].casefold() in _LABEL_WORDS]
    before, after = text[: labels[0].start()], text[labels[-1].end() :]
    if not all(map(_is_filler, _words_in(before))) and not all(map(_is_filler, _words_in(after))):
        return set()
    return {_trimmed(before), _trimmed(after), _trimmed(re.sub(r"^\W*(?:for|of|für|de|pour)\b", "", after))} - {""}


def _trimmed(text: str) -> str:
    return text.strip(" :-\u2013*().").casefold()
