"""A form made from a job's parameters. It gathers text, and leaves parsing to the rules of the command line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any

from django import forms

from batchadmin import conf
from batchadmin.console.paths import confined, folders_for, keep_upload
from batchadmin.definition.job import LAYOUT
from batchadmin.definition.manifests import CLAIMS, SAME_BYTES_AS
from batchadmin.definition.parameter_types import to_text, type_of_field
from batchadmin.definition.parameters import (
    PathField,
    SourceField,
    is_kept,
    label_of,
    needs_value,
    parse_parameters,
    shown_source,
)
from batchadmin.errors import InvalidJobParameters, PathNotAllowed, Refusal, StorageUnavailable
from batchadmin.items.files.option_fields import ColumnsField, columns_in_words
from batchadmin.items.files.options import EXPECTED_SUM, FILE_OPTIONS
from batchadmin.storages.addresses import without_secrets
from batchadmin.text import storable

_HOW_IT_IS_READ = "How the file is read"
_WHAT_TO_EXPECT = "What the input should hold"
_HOW_IT_RUNS = "How it runs"
_INPUTS: dict[type, dict[str, str]] = {
    int: {"inputmode": "numeric"},
    float: {"inputmode": "decimal"},
    Decimal: {"inputmode": "decimal"},
    date: {"type": "date"},
    time: {"placeholder": "03:00"},
}


@dataclass(frozen=True)
class Row:
    field: forms.BoundField
    upload: forms.BoundField | None
    is_required: bool
    uploaded: str  # the name of the kept file that it has
    chosen_columns: str  # in words, if it is the field for those


class ParameterForm(forms.Form):
    """`stored` has values that an earlier attempt ran with. Their paths need not be in the team's folders."""

    def __init__(
        self,
        parameters: Mapping[str, forms.Field],
        team: str,
        stored: Mapping[str, str],
        posted: Mapping[str, Any] | None = None,
        files: Any = None,
    ) -> None:
        data = None if posted is None else {name: posted.get(name, stored.get(name, "")) for name in parameters}
        super().__init__(data, files, initial=dict(stored), use_required_attribute=False)
        self._parameters = parameters
        self._team = team
        self._stored = stored
        self.denied: PathNotAllowed | None = None
        self.outage: StorageUnavailable | None = None
        for name, parameter in parameters.items():
            self.fields[name] = forms.CharField(
                required=False,
                strip=False,
                label=label_of(name, parameter),
                widget=_widget(parameter),
                help_text=_help(parameter, team),
            )
            if isinstance(parameter, SourceField):
                self.fields[f"{name}:upload"] = forms.FileField(
                    required=False,
                    allow_empty_file=True,
                    label=f"Upload the {label_of(name, parameter).lower()}",
                    widget=forms.FileInput({"data-limit": conf.max_upload_size()}),
                )

    def offer(self, name: str, values: Sequence[str]) -> None:
        """Makes a list of a text field, or hides it if there is nothing to choose."""
        choices = [("", "None"), *((value, value) for value in values)]
        self.fields[name].widget = forms.Select(choices=choices) if values else forms.HiddenInput()

    def show(self, values: Mapping[str, str], errors: Mapping[str, list[str]]) -> None:
        """Fills an unbound form as it was when it was sent."""
        self.initial.update(values)
        self.cleaned_data = {}
        for name, messages in errors.items():
            if name in self.fields:
                self.add_error(name, forms.ValidationError(messages))

    def clean(self) -> dict[str, Any]:
        for name, parameter in self._parameters.items():
            try:
                if name in self.cleaned_data:
                    self.cleaned_data[name] = self._checked(name, parameter, self.cleaned_data[name])
            except Refusal as refusal:
                if isinstance(refusal, PathNotAllowed):
                    self.denied = refusal
                elif isinstance(refusal, StorageUnavailable):
                    self.outage = refusal
                self.add_error(name, refusal.in_words)
        return self.cleaned_data

    def _checked(self, name: str, parameter: forms.Field, text: str) -> str:
        stored = self._stored.get(name, "")
        if text == stored.replace("\r", "").replace("\n", ""):  # as a browser gives it back
            text = stored
        if isinstance(parameter, PathField):
            text = text.strip()
        if (upload := self.cleaned_data.get(f"{name}:upload")) is not None:
            # Shown again with the form, so that a mistake elsewhere does not cost a second upload.
            text = self.data[name] = keep_upload(upload, self._team)  # type: ignore[index]
        if text and text != stored and isinstance(parameter, PathField):
            text = confined(parameter, text, self._team)
        if needs_value(parameter) and not text.strip():
            raise InvalidJobParameters("This is required.")
        parse_parameters({name: parameter}, {name: text}, {})
        return text

    @property
    def shown_values(self) -> dict[str, str]:
        """The values to show when the form comes back. They are stored, or travel in the page's address."""
        self.is_valid()
        return {name: storable(self._shown_value(name)) for name in self._parameters}

    def _shown_value(self, name: str) -> str:
        if name in self.cleaned_data:
            return str(self.cleaned_data[name])
        typed = str(self.data[name])  # the field has an error
        if isinstance(self._parameters[name], PathField):
            return without_secrets(typed.strip())
        return typed

    @property
    def error_lists(self) -> dict[str, list[str]]:
        return {name: list(map(str, errors)) for name, errors in self.errors.items()}

    @property
    def has_upload(self) -> bool:
        return bool(self.files)

    @property
    def values(self) -> dict[str, str]:
        """The cleaned values. Blank ones are included, since a parameter that is left out gets its stored value."""
        return {name: self.cleaned_data[name] for name in self._parameters}

    @property
    def changed(self) -> dict[str, str]:
        return {name: text for name, text in self.values.items() if text != self._stored.get(name, "")}

    @property
    def rows(self) -> list[Row]:
        return [self._row(name) for name in self._parameters if not self[name].is_hidden]

    def _row(self, name: str) -> Row:
        parameter = self._parameters[name]
        value = self[name].value() or ""
        return Row(
            self[name],
            self[f"{name}:upload"] if isinstance(parameter, SourceField) else None,
            is_required=needs_value(parameter),
            uploaded=shown_source(value) if is_kept(value) else "",
            chosen_columns=columns_in_words(value) if isinstance(parameter, ColumnsField) else "",
        )

    @property
    def rows_in_view(self) -> list[Row]:
        """The rows that are always shown: required ones, and any with a value or an error, so no setting is hidden."""
        return [row for row in self.rows if _is_in_view(row)]

    @property
    def folded_rows(self) -> list[tuple[str, list[Row]]]:
        """The other rows, which are folded away under the title of each group."""
        groups: dict[str, list[Row]] = {_HOW_IT_IS_READ: [], _WHAT_TO_EXPECT: [], _HOW_IT_RUNS: []}
        for row in self.rows:
            if not _is_in_view(row):
                groups[_group_of(row.field.name)].append(row)
        return [(title, rows) for title, rows in groups.items() if rows]


def _is_in_view(row: Row) -> bool:
    return bool(row.is_required or row.field.value() or row.field.errors or row.upload)


def _group_of(name: str) -> str:
    if name in (*CLAIMS, EXPECTED_SUM, SAME_BYTES_AS):
        return _WHAT_TO_EXPECT
    return _HOW_IT_IS_READ if name in (*FILE_OPTIONS, LAYOUT) else _HOW_IT_RUNS


def _widget(parameter: forms.Field) -> forms.Widget:
    kind = type_of_field(parameter)
    assert kind
    default = _default_text(parameter)
    shown_default = {"true": "Yes", "false": "No"}.get(default, default) if kind.python is bool else default
    blank = [("", f"{shown_default} (default)" if default else "")]
    if isinstance(parameter, forms.ChoiceField):
        choices: Any = parameter.choices
        return forms.Select(choices=[*blank, *(choice for choice in choices if choice[0] != "")])
    if kind.python is bool:
        return forms.Select(choices=[*blank, ("true", "Yes"), ("false", "No")])
    attributes = {"autocomplete": "off", "spellcheck": "false", **_INPUTS.get(kind.python, {})}
    if default:
        attributes["placeholder"] = default
    return forms.TextInput(attributes)


def _default_text(parameter: forms.Field) -> str:
    if parameter.initial is None or callable(parameter.initial):
        return ""
    if isinstance(parameter, PathField):
        return str(parameter.initial)
    return to_text(parameter.initial)


def _help(parameter: forms.Field, team: str) -> str:
    if not isinstance(parameter, PathField):
        return str(parameter.help_text)
    folders = " or ".join(map(str, folders_for(parameter, team)))
    where = f"A file in {folders}." if folders else "No server folder is open to the console."
    return f"{parameter.help_text} {where}".strip()
