"""How a job says what its input is."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from django import forms

from batchadmin.errors import InvalidJobDefinition
from batchadmin.items.tables.reader import QuerySetReader

SOURCE_VERSION = "source_version"
EXPECTED_COUNT = "expected_count"
EXPECTED_SHA256 = "expected_sha256"
SAME_BYTES_AS = "same_bytes_as"
KEEP_SOURCE = "keep_source"

CLAIMS: Mapping[str, forms.Field] = {
    SOURCE_VERSION: forms.CharField(
        required=False,
        max_length=255,
        label="Supplier's version",
        help_text="This label for the input is kept with its manifest.",
    ),
    EXPECTED_COUNT: forms.IntegerField(
        required=False,
        min_value=0,
        label="Expected number of records",
        help_text="An input with any other number of records is refused.",
    ),
    EXPECTED_SHA256: forms.RegexField(
        r"\A[0-9a-fA-F]{64}\Z",
        required=False,
        strip=True,
        label="Expected SHA-256",
        help_text="An input with any other digest is refused.",
        error_messages={"invalid": "Enter 64 hex digits."},
    ),
}


@dataclass(frozen=True)
class FileManifest:
    """Pins a job's input file. `id` and `source` are names of the job's parameters."""

    id: str
    source: str
    _: KW_ONLY
    keep: bool = False
    same_bytes: Literal["refuse", "skip", "allow"] = "refuse"

    def __post_init__(self) -> None:
        if self.same_bytes not in ("refuse", "skip", "allow"):
            raise InvalidJobDefinition(f"same_bytes must be 'refuse', 'skip' or 'allow', not {self.same_bytes!r}.")

    @property
    def options(self) -> Mapping[str, forms.Field]:
        keep = forms.BooleanField(
            required=False,
            initial=self.keep or None,
            label="Keep a copy of the file",
            help_text="Restarts then read the copy. An upload is always kept.",
        )
        twin = forms.CharField(
            required=False,
            label="Loaded by mistake as",
            help_text="If this same file was loaded under another id and has since been replaced, give that id.",
        )
        return {**CLAIMS, KEEP_SOURCE: keep, SAME_BYTES_AS: twin}


@dataclass(frozen=True)
class QueryManifest:
    """Pins the rows that the reader `rows` selects. With `updates_rows`, those already read may change.

    With `membership_only`, it pins which rows they are, and not their values.
    """

    id: str
    rows: QuerySetReader
    _: KW_ONLY
    updates_rows: bool = False
    membership_only: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.rows, QuerySetReader) or self.rows.gives_querysets:
            raise InvalidJobDefinition("Give QueryManifest the QuerySetReader of a step, without ranges=True.")

    @property
    def options(self) -> Mapping[str, forms.Field]:
        return CLAIMS
