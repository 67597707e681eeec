"""A form made from a job's parameters. It gathers text, and leaves parsing to the rules of the command line."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any

from django import forms
from django.http import HttpRequest

from batchadmin import conf
from batchadmin.console.paths import confined, folders_for
from batchadmin.definition.parameter_types import to_text, type_of_field
from batchadmin.definition.parameters import PathField, SourceField, is_kept, parse_parameters
from batchadmin.errors import InvalidJobParameters, PathNotAllowed, Refusal
from batchadmin.manifests.storage import digest_of, keep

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
    is_uploaded: bool


class ParameterForm(forms.Form):
    """`stored` has values that an earlier attempt ran with. Their paths need not be in the console's folders."""

    def __init__(self, request: HttpRequest, parameters: Mapping[str, forms.Field], stored: Mapping[str, str]) -> None:
        data = files = None
        if request.method == "POST":
            data = {name: request.POST.get(name, stored.get(name, "")) for name in parameters}
            name, _, value = request.POST.get(":set", "").partition("=")  # from the button of a way forward
            if name in parameters:
                data[name] = value
            files = request.FILES
        super().__init__(data, files, initial=dict(stored), use_required_attribute=False)
        self._parameters = parameters
        self._stored = stored
        self.denied: PathNotAllowed | None = None
        for name, parameter in parameters.items():
            self.fields[name] = forms.CharField(
                required=False,
                strip=False,
                label=parameter.label or name,
                widget=_widget(parameter),
                help_text=_help(parameter),
            )
            if isinstance(parameter, SourceField):
                self.fields[f"{name}:upload"] = forms.FileField(
                    required=False,
                    allow_empty_file=True,
                    label=f"Upload {name}",
                    widget=forms.FileInput({"data-limit": conf.max_upload_size()}),
                )

    def clean(self) -> dict[str, Any]:
        for name, parameter in self._parameters.items():
            try:
                if name in self.cleaned_data:
                    self.cleaned_data[name] = self._checked(name, parameter, self.cleaned_data[name])
            except Refusal as refusal:
                if isinstance(refusal, PathNotAllowed):
                    self.denied = refusal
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
            text = self.data[name] = keep(upload, digest_of(upload))  # type: ignore[index]
        if text and text != stored and isinstance(parameter, PathField):
            text = confined(parameter, text)
        if _is_required(parameter) and not text.strip():
            raise InvalidJobParameters(f"The parameter {name} is required.")
        parse_parameters({name: parameter}, {name: text}, {})
        return text

    @property
    def given(self) -> dict[str, str]:
        return {name: self.cleaned_data[name] for name in self._parameters if self.cleaned_data[name]}

    @property
    def values(self) -> dict[str, str]:
        """With the blank ones, since a field that is not posted falls back on its stored value."""
        return {name: self.cleaned_data[name] for name in self._parameters}

    @property
    def changed(self) -> dict[str, str]:
        return {name: text for name, text in self.values.items() if text != self._stored.get(name, "")}

    @property
    def rows(self) -> list[Row]:
        return [
            Row(
                self[name],
                self[f"{name}:upload"] if isinstance(parameter, SourceField) else None,
                is_required=_is_required(parameter),
                is_uploaded=is_kept(self[name].value() or ""),
            )
            for name, parameter in self._parameters.items()
        ]


def _is_required(parameter: forms.Field) -> bool:
    return parameter.required and parameter.initial in (None, "")


def _widget(parameter: forms.Field) -> forms.Widget:
    kind = type_of_field(parameter)
    assert kind
    default = _default_text(parameter)
    blank = [("", f"{default} (default)" if default else "")]
    if isinstance(parameter, forms.ChoiceField):
        choices: Any = parameter.choices
        return forms.Select(choices=[*blank, *(choice for choice in choices if choice[0] != "")])
    if kind.python is bool:
        return forms.Select(choices=[*blank, ("true", "true"), ("false", "false")])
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


def _help(parameter: forms.Field) -> str:
    if not isinstance(parameter, PathField):
        return str(parameter.help_text)
    folders = " or ".join(map(str, folders_for(parameter)))
    where = f"A file in {folders}." if folders else "No server folder is open to the console."
    return f"{parameter.help_text} {where}".strip()
