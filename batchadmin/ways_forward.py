"""What an operator can do about a refusal.

The command line words each way as a flag or a command, and console/refusals.py makes it a link or a button.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar


@dataclass(frozen=True)
class WayForward:
    kind: ClassVar[str]
    # How the way is written on the command line, if it has a flag or a command. It may name the fields, in braces.
    flag: ClassVar[str] = ""

    # The way's part of the refusal's sentence. It may name the fields and {flag}, in braces, so users' text must go
    # in a field and never in here. If it is empty, the sentence leaves the way out.
    wording: str = field(default="", kw_only=True, compare=False)

    def __str__(self) -> str:
        values = asdict(self)
        return self.wording.format(flag=self.flag.format(**values), **values)

    def as_data(self) -> dict[str, Any]:
        values = asdict(self)
        del values["wording"]
        return {"kind": self.kind, **values}

    @staticmethod
    def from_data(data: Mapping[str, Any]) -> "WayForward":
        """It has no wording, which only the command line needs."""
        values = dict(data)
        kind = values.pop("kind")
        return next(each for each in WayForward.__subclasses__() if each.kind == kind)(**values)


@dataclass(frozen=True)
class ByHand(WayForward):
    """Something that batchadmin cannot do, such as putting a file back. It reads the same everywhere."""

    kind = "by_hand"
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class OpenInstance(WayForward):
    kind = "open"
    instance: int


@dataclass(frozen=True)
class ListInstances(WayForward):
    kind = "list"
    flag = "`manage.py batch list`"
    job: str | None = None  # None means those of every job


@dataclass(frozen=True)
class Restart(WayForward):
    kind = "restart"
    instance: int


@dataclass(frozen=True)
class Stop(WayForward):
    kind = "stop"
    instance: int


@dataclass(frozen=True)
class Abandon(WayForward):
    kind = "abandon"
    instance: int | None = None  # None means the instance that the refusal concerns


@dataclass(frozen=True)
class Correct(WayForward):
    kind = "correct"
    flag = "--corrects {manifest}"
    manifest: str
    instance: int | None  # whose job and parameters the correction starts from; None before the first launch


@dataclass(frozen=True)
class Amend(WayForward):
    kind = "amend"
    flag = "--amend"


@dataclass(frozen=True)
class AnswerMissing(WayForward):
    kind = "missing"
    flag = "--missing {answer}"
    answer: str


@dataclass(frozen=True)
class Undo(WayForward):
    kind = "undo"
    flag = "`batch undo {instance}`"
    instance: int


@dataclass(frozen=True)
class AcceptUnchecked(WayForward):
    kind = "accept_unchecked"
    flag = "--accept-unchecked"
    instance: int


@dataclass(frozen=True)
class AcceptChanges(WayForward):
    kind = "accept_changes"
    flag = "--accept-changes"
    changes: tuple[str, ...]


@dataclass(frozen=True)
class Settle(WayForward):
    kind = "settle"
    flag = "`batch settle {instance}`"
    instance: int
    idempotency_key: str


@dataclass(frozen=True)
class Approve(WayForward):
    kind = "approve"
    flag = "`batch approve {instance}`"
    instance: int


@dataclass(frozen=True)
class GiveOption(WayForward):
    kind = "give_option"
    flag = "{name}={value}"
    name: str
    value: str
    condition: str  # when it is right to give it, as in "if the file belongs here"


@dataclass(frozen=True)
class ChooseColumns(WayForward):
    """The console lists the file's columns for each field."""

    kind = "choose_columns"
    flag = "columns='{field}=HEADER'"
    field: str
