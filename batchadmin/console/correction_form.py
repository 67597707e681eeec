"""The address of an instance's correction form, and the values that it and the form for mended rejects start with."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count

from django import forms
from django.urls import reverse
from django.utils.http import urlencode

from batchadmin.definition.chunk_step import REJECT_RECORDS
from batchadmin.definition.job import LAYOUT, Job
from batchadmin.definition.manifests import CLAIMS, SAME_BYTES_AS
from batchadmin.definition.parameter_types import to_text
from batchadmin.definition.parameters import SourceField, TargetField
from batchadmin.definition.registry import all_jobs
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import Refusal
from batchadmin.items.files.options import FILE_OPTIONS, OPTIONS_OF_MENDED_REJECTS, OPTIONS_OF_ONE_FILE
from batchadmin.items.sync import MAX_MISSING
from batchadmin.queries import CorrectedChild, InstanceDetail
from batchadmin.repository import instances, manifests, parameters

_OPTIONS_OF_THE_OLD_INPUT = [*CLAIMS, *OPTIONS_OF_ONE_FILE, SAME_BYTES_AS, REJECT_RECORDS, MAX_MISSING]
_INHERITED = ["max_rejects"]  # left blank, so that the preview says what the correction inherits
_NUMBERED = re.compile(r"(.*)-r(\d{1,6})")


def correction_url(detail: InstanceDetail, manifest_id: str | None = None) -> str:
    """A later manifest is named in the address, so that the launch corrects the one that was previewed."""
    url = reverse("batchadmin:correct", args=[detail.correctable_id])
    manifest_id = manifest_id or detail.manifest_to_correct
    if manifest_id and detail.input and detail.input.manifest_id != manifest_id:
        return f"{url}?{urlencode({'manifest': manifest_id})}"
    return url


def suggested_values(detail: InstanceDetail, corrects: str) -> dict[str, str]:
    job = detail.job
    assert job and detail.input
    options = dict(detail.attempts[0].options)
    options.pop("encoding", None)  # under the old one, a file in another could be garbled without an error
    for corrected in detail.corrected_children:
        options = _with_corrected_file(job, options, corrected)
    stale = [*_OPTIONS_OF_THE_OLD_INPUT, *_INHERITED]
    if job.takes_layout:
        stale.append(LAYOUT)
    if not detail.row.unfinished:  # the files that it wrote would be in the way of the new instance's
        stale += [name for name, each in job.option_fields.items() if isinstance(each, TargetField)]
    identity = _free_identity(job, detail.identity, detail.input.manifest_id, _ids_after(corrects))
    return identity | {name: value for name, value in options.items() if name not in stale}


def _ids_after(manifest_id: str) -> Iterator[str]:
    """DAY is followed by DAY-r2, DAY-r3 and so on."""
    stem = manifest_id
    last_number = 1
    if numbered := _NUMBERED.fullmatch(manifest_id):
        stem = numbered[1]
        last_number = int(numbered[2])
    return (f"{stem}-r{number}" for number in count(last_number + 1))


def options_for_mending(job: Job) -> dict[str, forms.Field]:
    """Mended rejects are read as their import was."""
    of_the_import = set(FILE_OPTIONS) - set(OPTIONS_OF_MENDED_REJECTS)
    if job.takes_layout:
        of_the_import.add(LAYOUT)
    options = {name: option for name, option in job.option_fields.items() if name not in of_the_import}
    return options | {"encoding": FILE_OPTIONS["encoding"]}


def suggested_for_mending(detail: InstanceDetail) -> dict[str, str]:
    job = detail.job
    assert job and detail.manifest
    own_id = detail.manifest.manifest_id
    new_ids = chain([f"{own_id}-mended"], (f"{own_id}-mended-{number}" for number in count(2)))
    options = {name: value for name, value in detail.attempts[0].options.items() if name in job.own_settings}
    assert job.file_parameters
    id_name, source_name = job.file_parameters
    new_id = _free_identity(job, {id_name: own_id}, own_id, new_ids)
    return {name: value for name, value in detail.identity.items() if name != source_name} | new_id | options


def _free_identity(job: Job, identity: Mapping[str, str], own_id: str, new_ids: Iterable[str]) -> dict[str, str]:
    """Parents hand their id to their children, so it must be free in every job that runs with this one."""
    relatives = {member for other in (job, *all_jobs()) if job in other.family for member in other.family}
    # A slot's manifest has the day as its id, but what builds on it must stay on that day.
    slot = {name: value for name, value in identity.items() if job.schedule and name == job.schedule.parameter}
    for new_id in new_ids:
        suggested = {name: new_id if value == own_id else value for name, value in identity.items()} | slot
        if not any(_is_taken(each, new_id, suggested) for each in relatives):
            break
    return suggested


def _is_taken(job: Job, new_id: str, identity: Mapping[str, str]) -> bool:
    if manifests.with_id([job], new_id):
        return True
    # A parent has no manifest, and may have failed before any child took the id.
    given = {name: value for name, value in identity.items() if name in job.identity_fields}
    if new_id in given.values():
        with suppress(Refusal):
            return instances.find(job, LaunchRequest.to_launch(job, given).identity) is not None
    return False


def _with_corrected_file(job: Job, options: Mapping[str, str], corrected: CorrectedChild) -> dict[str, str]:
    """The parent's own file is the one that was wrong, and loading it again would take the correction back."""
    child_job = next((each for each in job.family if each.name == corrected.correction.job_name), None)
    if child_job is None:
        return dict(options)
    _, used = parameters.load(corrected.correction.last_execution_id)
    found = dict(options)
    for name, field in child_job.option_fields.items():
        is_source = isinstance(field, SourceField)
        if not is_source and name not in FILE_OPTIONS:
            continue
        ours = _name_in_parent(job, corrected.path, name)
        if ours and ours in job.option_fields:
            found.pop(ours, None)
            if used.get(name) is not None:
                found[ours] = to_text(used[name])
        elif is_source:  # nothing tells which of the parent's files it stands for, so the operator must choose
            for each, parents_field in job.option_fields.items():
                if isinstance(parents_field, SourceField):
                    found.pop(each, None)
    return found


def _name_in_parent(job: Job, path: Sequence[str], name: str) -> str | None:
    """The parameter that is forwarded, down these steps, as a child's `name`."""
    if not path:
        return name
    step = next((each for each in job.all_steps if each.name == path[0]), None)
    if step is None or not step.child_jobs:
        return None
    in_child = _name_in_parent(step.child_jobs[0], path[1:], name)
    return step.forwarding(in_child) if in_child else None
