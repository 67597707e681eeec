"""Works out what a launch form asks for, from its fields, its button and the preview that it showed."""

from dataclasses import replace

from django.http import HttpRequest

from batchadmin.console.launch import column_choices
from batchadmin.console.launch.asked import Asked
from batchadmin.console.launch.outcome import LaunchOutcome
from batchadmin.console.parameter_form import ParameterForm
from batchadmin.console.previews import asks_to_amend, fingerprint_of
from batchadmin.items.files.option_fields import merged_columns

_CHANGED_THE_FORM = "Nothing was launched, because you changed the form after the preview. This is the new preview."
_PREVIEW_IS_GONE = "Nothing was launched, because that preview had expired. This is a new one."


def posted_values(request: HttpRequest) -> dict[str, str]:
    """The posted values, including one that a way forward's button sets, so that the form checks it like any other."""
    posted: dict[str, str] = {name: request.POST.get(name, "") for name in request.POST}
    name, _, value = posted.get(":set", "").partition("=")
    if name:
        posted[name] = merged_columns(posted.get(name, ""), value) if name == "columns" else value
    return posted


def asked_in(
    request: HttpRequest, form: ParameterForm, subject: Asked, earlier: Asked | None, outcome: LaunchOutcome
) -> Asked:
    """`subject` says what the form corrects or mends.

    If the page was showing the result of an earlier POST, `earlier` is what that asked for and `outcome` its result.
    """
    posted = request.POST
    values = form.shown_values
    if earlier and not form.has_upload and "columns" in values:  # another file has other columns
        answers = column_choices.answers_in(
            posted.dict(), outcome.columns, is_confirming=":columns" in posted, had_suggestions=outcome.asks_for_columns
        )
        if answers:
            values["columns"] = merged_columns(values["columns"], answers)

    changed = {name for name in values if not earlier or values[name] != earlier.values.get(name)}
    is_unchanged = earlier is not None and not changed
    set_by_a_button = {posted.get(":set", "").partition("=")[0]}
    missing = ""
    if ":answer" in posted:
        missing = posted.get(":answer", "")
    elif earlier and changed <= set_by_a_button:  # the earlier answer stands until the operator edits a field
        missing = earlier.missing
    asked = replace(subject, values=values, errors=form.error_lists, missing=missing, note=posted.get(":note", ""))
    if ":launch" in posted:  # corrections and mended rejects are always previewed first
        return replace(asked, launches=not (asked.corrects or asked.mends))
    if ":confirm" not in posted:
        return asked
    if outcome.preview is None:
        return replace(asked, notice=_PREVIEW_IS_GONE)
    if not is_unchanged:
        return replace(asked, notice=_CHANGED_THE_FORM)
    preview = outcome.preview
    return replace(
        asked,
        launches=True,
        sha256=preview.manifest.sha256 if preview.manifest else "",
        layout_options=preview.layout_options,
        fingerprint=fingerprint_of(preview.findings.effects) if preview.findings.effects else "",
        amend=any(map(asks_to_amend, preview.findings.obstacles)),
    )
