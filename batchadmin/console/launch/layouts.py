"""Saves the answers of a preview as a named layout."""

from batchadmin.console.launch.outcome import LaunchOutcome
from batchadmin.definition.parameter_types import to_text
from batchadmin.definition.registry import get_job
from batchadmin.errors import InvalidJobParameters
from batchadmin.items.files.options import OPTIONS_OF_ONE_FILE
from batchadmin.repository import saved_layouts
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import SavedLayout
from batchadmin.text import quoted

# If the next file differed in one of these, it would be garbled, or lose or gain a record, with no sign of that.
_NOT_SAVED = (*OPTIONS_OF_ONE_FILE, "encoding", "footer_lines", "totals_rows")


def answers_of(outcome: LaunchOutcome) -> dict[str, str]:
    """The file options that were given, and that would hold for the supplier's next file too."""
    manifest = outcome.preview.manifest if outcome.preview else None
    if manifest is None or not manifest.file_options:
        return {}
    fields = get_job(manifest.job_name).option_fields
    return {
        name: to_text(value)
        for name, value in manifest.file_options.items()
        if value not in (None, "") and name not in _NOT_SAVED and value != fields[name].initial
    }


def save_layout(outcome: LaunchOutcome, team: str, name: str, actor: Actor) -> str:
    name = name.strip()
    if not name or len(name) > SavedLayout.MAX_NAME_LENGTH or not name.isprintable():
        raise InvalidJobParameters(f"Give the layout a name of at most {SavedLayout.MAX_NAME_LENGTH} characters.")
    options = answers_of(outcome)
    if not options:
        raise InvalidJobParameters("The preview has no answers that a layout could keep.")
    assert outcome.preview and outcome.preview.manifest
    manifest = outcome.preview.manifest
    headings = next(iter(manifest.layouts.values()))["header"]
    saved_layouts.save(get_job(manifest.job_name), team, name, options, headings, actor)
    return f"The layout {quoted(name)} was saved. It is offered whenever a file has these headings."
