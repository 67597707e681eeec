"""What the option `layout` means for a launch."""

from collections.abc import Mapping
from typing import Any

from batchadmin.definition.job import LAYOUT, Job
from batchadmin.errors import InvalidJobParameters, UnreadableInput
from batchadmin.items.files.headings import are_same_headings
from batchadmin.items.files.option_fields import merged_columns, parse_columns
from batchadmin.repository import saved_layouts
from batchadmin.repository.models import Manifest, SavedLayout
from batchadmin.text import quoted
from batchadmin.ways_forward import GiveOption


def _named_in(job: Job, team: str, params: Mapping[str, Any]) -> SavedLayout | None:
    name = str(params.get(LAYOUT) or "").strip()
    if not name or not job.takes_layout:
        return None
    return layout_named(job, team, name)


def layout_named(job: Job, team: str, name: str) -> SavedLayout:
    layout = saved_layouts.named(job, team, name)
    if layout is None:
        names = ", ".join(quoted(each.name) for each in saved_layouts.of_job(job, team)) or "none"
        raise InvalidJobParameters(f"{job.name} has no saved layout {quoted(name)}; it has {names}.")
    return layout


def saved_options(job: Job, team: str, given: Mapping[str, Any]) -> dict[str, str]:
    layout = _named_in(job, team, given)
    return layout.options if layout else {}


def with_saved_options(job: Job, team: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """The options of a first launch. Those that it gives itself override those of its saved layout."""
    layout = _named_in(job, team, given)
    if layout is None:
        return given
    # A parent that lacks an option forwards the layout's name, and its child then finds the option there.
    saved = {name: value for name, value in layout.options.items() if name in job.option_fields}
    own = {name: value for name, value in given.items() if value not in (None, "")}
    if "columns" in saved and "columns" in own:
        own["columns"] = merged_columns(saved["columns"], own["columns"])
    return {**saved, **own, LAYOUT: layout.name}


def refuse_another_layout(job: Job, given: Mapping[str, Any], kept: Mapping[str, Any]) -> None:
    """A restart keeps the options that its first launch took, so it cannot name another layout."""
    name = str(given.get(LAYOUT) or "").strip()
    if name and job.takes_layout and name.casefold() != kept.get(LAYOUT, "").casefold():
        raise InvalidJobParameters(
            f"The instance did not begin with the layout {quoted(name)}, and a restart cannot change how its file is "
            "read; leave the layout out."
        )


def refuse_other_headings(job: Job, team: str, params: Mapping[str, Any], manifest: Manifest) -> None:
    """Refuses a file with other headings if the layout chooses a column by number, or gives a field no column.

    Under other headings that number may mean another column, and that field may have one.
    """
    layout = _named_in(job, team, params)
    if layout is None:
        return
    chosen = list(parse_columns(layout.options.get("columns")).values())
    has_numbers = any("#" in column for column in [*chosen, layout.options.get("sign_column", "")])
    is_alike = any(are_same_headings(each["header"], layout.headings) for each in manifest.layouts.values())
    if (has_numbers or "" in chosen) and not is_alike:
        raise UnreadableInput(
            f"The layout {quoted(layout.name)} was saved from a file with other headings, so the columns that it "
            "chooses may be the wrong ones in this file.",
            [GiveOption(LAYOUT, "", "to choose the columns again", wording="leave the layout out")],
        )
