"""A table in memory, worked out by playing the events that still stand from the start. It knows nothing of undo."""

from collections import Counter
from dataclasses import dataclass, field

BAD = "bad"


@dataclass(frozen=True)
class Kind:
    """Of a table and its writer."""

    keyed: bool = True
    provenance: bool = True
    updates: bool = False
    sync: str = ""  # "mark" or "delete"
    lists: str = ""  # "lines" or "tags", which then hold a part of each amount
    save: bool | None = None


@dataclass(eq=False)
class Load:
    id: str
    records: list  # of (code, amount)
    corrects: "Load | None" = None
    missing: str | None = None
    mends: "Load | None" = None
    numbers: list = field(default_factory=list)  # that mended records had in their import
    instance: int = 0
    committed: int = 0  # records
    is_finished: bool = False
    is_undone: bool = False
    unchanged: set = field(default_factory=set)  # record numbers, which playing works out

    @property
    def ancestors(self):
        return [self.corrects.id, *self.corrects.ancestors] if self.corrects else []


@dataclass
class Row:
    code: str
    amount: int
    inserted_by: tuple  # the load's id and the record's number
    manifest: str
    active: bool = True
    marked_by_sync: bool = False


class Table:
    def __init__(self, kind):
        self.kind = kind
        self.rows = []
        self.accepted = {}  # by load, the codes of the records that it has stored or found
        self.rejected = {}  # by load, the numbers of the records that nobody has mended

    def row(self, code):
        return next((row for row in self.rows if row.code == code), None)

    def begin(self, load):
        self.accepted[load.id] = set()
        self.rejected[load.id] = set()
        if load.mends:
            return
        if not self.kind.keyed:
            self._replace_ancestors(load)
            return
        given = {code for code, _ in load.records}
        for row in [row for row in self.rows if row.code not in given]:
            is_of_chain = row.inserted_by[0] in load.ancestors
            if self.kind.provenance:
                is_of_chain = is_of_chain and row.manifest in load.ancestors
            if (is_of_chain and load.missing == "remove") or (self.kind.sync == "delete" and load.missing != "keep"):
                self.rows.remove(row)
            elif self.kind.sync == "mark" and row.active and load.missing != "keep":
                row.active, row.marked_by_sync = False, True
        for code, amount in load.records:
            row = self.row(code)
            if row and row.marked_by_sync and amount != BAD:
                row.active, row.marked_by_sync = True, False

    def _replace_ancestors(self, load):
        earlier = [row for row in self.rows if row.manifest in load.ancestors]
        free = Counter((row.code, row.amount) for row in earlier)
        load.unchanged = set()
        # Without a key, no record is matched with a row that has lists.
        for number, record in enumerate([] if self.kind.lists else load.records, 1):
            if free[record]:
                free[record] -= 1
                load.unchanged.add(number)
        for row in reversed(earlier):
            if free[row.code, row.amount]:
                free[row.code, row.amount] -= 1
                self.rows = [each for each in self.rows if each is not row]

    def store(self, load, start, stop):
        rejected = self.rejected[(load.mends or load).id]
        for position, (code, amount) in enumerate(load.records[start:stop], start):
            number = load.numbers[position] if load.mends else position + 1
            if amount != BAD and (number in load.unchanged or self._accepts(load, number, code, amount)):
                rejected.discard(number)
            else:
                rejected.add(number)

    def _accepts(self, load, number, code, amount):
        row = self.row(code) if self.kind.keyed else None
        if row is None:
            self.rows.append(Row(code, amount, (load.id, number), load.id))
        elif row.amount != amount:
            is_corrected = self.kind.provenance and row.manifest in load.ancestors and not load.mends
            if code in self.accepted[load.id] or not (self.kind.updates or is_corrected):
                return False
            row.amount, row.manifest = amount, load.id
        self.accepted[load.id].add(code)
        return True

    def edit(self, name, change):
        """`name` is a keyed row's code, or else the record that inserted it."""
        for row in [row for row in self.rows if name in (row.code, row.inserted_by)]:
            if change == "delete":
                self.rows = [each for each in self.rows if each is not row]
            elif change == "deactivate":
                row.active = False
            else:
                row.amount = change


def play(kind, events):
    """An event is the name of one of Table's methods, and its arguments."""
    table = Table(kind)
    for method, *arguments in events:
        if not (isinstance(arguments[0], Load) and arguments[0].is_undone):
            getattr(table, method)(*arguments)
    return table
