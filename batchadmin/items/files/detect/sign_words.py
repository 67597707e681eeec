"""The words by which files tell money that goes out from money that comes in."""

import re
from collections.abc import Collection, Sequence

# Each pair has the debit side first. Which of the two is negative depends on whose books they are.
PAIRS = [
    *[("debit", "credit"), ("debits", "credits"), ("dr", "cr"), ("db", "cr"), ("d", "c"), ("dbit", "crdt")],
    *[("débit", "crédit"), ("debito", "credito"), ("débito", "crédito"), ("debet", "credit"), ("debet", "kredit")],
    *[("soll", "haben"), ("s", "h"), ("af", "bij"), ("dare", "avere"), ("debe", "haber"), ("cargo", "abono")],
    *[("withdrawal", "deposit"), ("withdrawals", "deposits"), ("out", "in"), ("expense", "income"), ("-", "+")],
    *[("refund", "payment"), ("refund", "sale"), ("refund", "purchase"), ("credit note", "invoice")],
    *[("dr.", "cr."), ("dt", "ct"), ("dbt", "cdt"), ("belastung", "gutschrift"), ("lastschrift", "gutschrift")],
    *[("money out", "money in"), ("paid out", "paid in"), ("outgoing", "incoming")],
]
WORDS_BESIDE_AN_AMOUNT = ["credit", "debit", "haben", "soll", "cr.", "dr.", "cr", "dr", "db", "c", "d", "h", "s"]
ALL = frozenset(word for pair in PAIRS for word in pair)


def pair_among(words: Collection[str]) -> tuple[str, str] | None:
    return next((pair for pair in PAIRS if pair[0] in words and pair[1] in words), None)


def words_of(header: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)
    return set(re.findall(r"[^\W\d_]+", spaced.casefold()))


def debit_and_credit_among(headers: Sequence[str]) -> tuple[str, str] | None:
    """The headers of two columns that each hold one side, such as "Paid out" and "Paid in"."""
    words = {header: words_of(header) for header in headers}
    for debit, credit in PAIRS:
        debits = [header for header in headers if debit in words[header] and credit not in words[header]]
        credits = [header for header in headers if credit in words[header] and debit not in words[header]]
        if len(debits) == len(credits) == 1:
            return debits[0], credits[0]
    return None
