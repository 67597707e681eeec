"""Passes a request's parameters and files through the console's form, which confines paths and keeps uploads."""

from collections.abc import Collection, Mapping

from django import forms

from batchadmin.console.api.body import Body
from batchadmin.console.api.errors import BadRequest, InvalidFields
from batchadmin.console.parameter_form import ParameterForm
from batchadmin.definition.parameters import SourceField
from batchadmin.text import quoted


def checked_form(
    body: Body, fields: Mapping[str, forms.Field], team: str, stored: Mapping[str, str], required: Collection[str] = ()
) -> ParameterForm:
    """The form has the parameters that the body names, and the `required` ones."""
    given = body.fields.get("parameters", {})
    for name in given:
        if name not in fields:
            raise BadRequest(f"There is no parameter {quoted(name)} here; there are: {', '.join(fields) or 'none'}.")
    for name in body.files:
        if not isinstance(fields.get(name), SourceField):
            sources = [each for each, field in fields.items() if isinstance(field, SourceField)]
            raise BadRequest(f"{quoted(name)} takes no file; the parameters that do: {', '.join(sources) or 'none'}.")
        if given.get(name):
            raise BadRequest(f"Give {name} as a path or as a file, not both.")
    named = {*given, *body.files, *required}
    uploads = {f"{name}:upload": file for name, file in body.files.items()}
    form = ParameterForm({name: field for name, field in fields.items() if name in named}, team, stored, given, uploads)
    if form.is_valid():
        return form
    if form.denied:
        raise form.denied
    if form.outage:
        raise form.outage
    raise InvalidFields(form.error_lists)
