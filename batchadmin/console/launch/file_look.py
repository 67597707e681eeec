"""Looks at the top of a launch's file, for its columns and for the saved layouts that suit it."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from batchadmin.console.launch.outcome import LaunchOutcome
from batchadmin.definition.job import LAYOUT, Job
from batchadmin.definition.parameters import parse_parameters
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import Refusal
from batchadmin.items.files.file_columns import FileColumns
from batchadmin.items.files.headings import are_same_headings
from batchadmin.items.files.layout import Layout
from batchadmin.manifests.pinned_file import open_source
from batchadmin.repository import saved_layouts

# Without the right values for these, not even the headings can be read.
_TO_FIND_HEADINGS = ("separator", "quote_char", "sheet", "header_line", "columns")


def reading_job(job: Job) -> Job | None:
    """The job itself or the child whose file the form names, if the form can say how it is read."""
    if job.file_parameters is None or "columns" not in job.option_fields:
        return None
    return next((member for member in job.family if member.file_readers), None)


def add_columns(outcome: LaunchOutcome, job: Job, request: LaunchRequest, team: str) -> None:
    if reading_job(job) is None:
        return
    params = {**request.identity, **request.first_options(team)}
    manifest = outcome.preview.manifest if outcome.preview else None
    with suppress(Refusal):
        outcome.columns = _columns(job, params, manifest.layouts if manifest else {})
    if job.takes_layout and not params.get(LAYOUT):
        outcome.offered_layouts = _suitable_layouts(job, team, params, outcome.columns)


def _columns(job: Job, params: Mapping[str, Any], layouts: Mapping[str, Any]) -> list[FileColumns]:
    member = reading_job(job)
    assert member and job.file_parameters
    open_file = partial(open_source, params[job.file_parameters[1]])
    shows_samples = not member.hidden_in_file
    found = []
    for step, reader in member.file_readers.items():
        layout = Layout(**layouts[step]) if step in layouts else None
        found.append(reader.columns_of(open_file, params, layout, shows_samples=shows_samples))
    return list(filter(None, found))


def _suitable_layouts(job: Job, team: str, params: Mapping[str, Any], as_it_is: list[FileColumns]) -> list[str]:
    looks = {"{}": as_it_is}  # by the options with which the file was opened
    suitable = []
    for layout in saved_layouts.of_job(job, team):
        needed = {name: value for name, value in layout.options.items() if name in _TO_FIND_HEADINGS}
        if str(needed) not in looks:
            looks[str(needed)] = []
            with suppress(Refusal):
                fields = {name: job.option_fields[name] for name in needed if name in job.option_fields}
                looks[str(needed)] = _columns(job, {**params, **parse_parameters(fields, needed, {})}, {})
        if any(are_same_headings(each.headings, layout.headings) for each in looks[str(needed)]):
            suitable.append(layout.name)
    return suitable
