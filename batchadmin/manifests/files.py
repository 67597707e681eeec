"""Pins a job's file at the first launch, and verifies it at every later one. No row is saved here."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from batchadmin import check_progress
from batchadmin.definition.job import Job
from batchadmin.definition.manifests import EXPECTED_COUNT, SAME_BYTES_AS, FileManifest
from batchadmin.definition.parameters import kept_copy_of, shown_source
from batchadmin.errors import DuplicateInput, InvalidJobParameters, ManifestMismatch, SourceMissing, UnreadableInput
from batchadmin.items.files.detect.controls import AT_LAUNCH
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.option_fields import parse_sums
from batchadmin.items.files.options import (
    ESCAPES_FORMULAS,
    EXPECTED_SUM,
    FILE_OPTIONS,
    OPTIONS_THAT_CHANGE_VALUES,
    quoted_label,
)
from batchadmin.items.files.questions import answer
from batchadmin.items.files.record_types import ANY_TYPE
from batchadmin.manifests import storage
from batchadmin.manifests.expected import check_expected_digest, correction_of, not_pinned_with
from batchadmin.manifests.mended_files import refuse_mended_rejects, survey_mended
from batchadmin.manifests.pinned_file import PinnedFile
from batchadmin.repository import exports, manifests, permitted
from batchadmin.repository.models import Manifest, Status
from batchadmin.repository.models.spring import FINISHED
from batchadmin.text import quoted
from batchadmin.ways_forward import (
    ByHand,
    Correct,
    GiveOption,
    OpenInstance,
    Restart,
    WayForward,
)


def pin_file(job: Job, team: str, declared: FileManifest, manifest: Manifest, params: Mapping[str, Any]) -> None:
    check_progress.begin("Taking the file's digest")
    file = PinnedFile.digest(params[declared.source])
    file = replace(file, passage_sums=file.sum_passages())
    manifest.sha256 = file.sha256
    manifest.size = file.size
    manifest.source = file.path
    manifest.remote_version = file.remote_version or None
    manifest.block_digests = file.block_digests
    manifest.passage_sums = file.passage_sums
    manifest.kept = kept_copy_of(file.path)
    check_expected_digest(manifest, params)
    if declared.same_bytes != "allow":
        _claim_bytes(declared, team, manifest, params.get(SAME_BYTES_AS))
    if manifest.corrected:
        _refuse_forgotten_options(job, manifest.corrected, params)
    check_progress.begin("Finding out how the file is written")
    if manifest.mends:
        layouts = survey_mended(job, manifest, file, params)
    else:
        layouts = _survey(job, file, params, is_correction=bool(manifest.corrects))
        refuse_mended_rejects(job, layouts)
    _add_claims(layouts, params)
    manifest.record_count = _count_of_records(layouts.values())
    manifest.file_options = {name: params.get(name) for name in FILE_OPTIONS} if layouts else {}
    manifest.layouts = {step: asdict(layout) for step, layout in layouts.items()}
    if manifest.record_count == 0:  # every quiet day's file is the same, and imports nothing
        manifest.exclusive_sha256 = None


def _refuse_forgotten_options(job: Job, corrected: Manifest, params: Mapping[str, Any]) -> None:
    """Asks about an option that changed values in the corrected import, and that this launch does not give.

    The correction may be there to change that very option, so it can be neither inherited nor dropped.
    """
    for name, off in OPTIONS_THAT_CHANGE_VALUES.items():
        before = (corrected.file_options or {}).get(name)
        if before and before != off and params.get(name) is None and name in job.option_fields:
            value = "true" if before is True else before
            problem = f"Manifest {corrected.manifest_id} was read with"
            doubt = "but this correction does not say whether to use that option too."
            raise UnreadableInput(
                f"{problem} {quoted_label(name)}, {doubt}",
                [answer(name, value, "to read this file in the same way"), answer(name, off, "to read it without")],
                command_line_cause=f"{problem} {name}, {doubt}",
            )


def _survey(job: Job, file: PinnedFile, params: Mapping[str, Any], *, is_correction: bool) -> dict[str, Layout]:
    known = _options_of_export(file.sha256)
    # An earlier step may store the rows to which the file refers, and so may an earlier child in a parent's correction.
    first_step = None if is_correction else job.step_names[0]
    return {
        step: reader.survey(file.open, params, known=known, can_look_up=step == first_step)
        for step, reader in job.file_readers.items()
    }


def _add_claims(layouts: dict[str, Layout], params: Mapping[str, Any]) -> None:
    if not layouts:
        return
    checked = {
        control["what"] for each in layouts.values() for control in each.controls if control["source"] == AT_LAUNCH
    }
    for name in parse_sums(params.get(EXPECTED_SUM)):
        if not checked or (name and f"sum of {name}" not in checked):
            if name:
                problem = f"names {quoted(name)}, which is not a number that the file gives."
            else:
                problem = "names no field, and the file gives no decimal field to add up; write it as FIELD=NUMBER."
            raise InvalidJobParameters(
                f"{quoted_label(EXPECTED_SUM)} {problem}", command_line_cause=f"{EXPECTED_SUM} {problem}"
            )
    if params.get(EXPECTED_COUNT) is not None:  # check_claims refuses any other count
        step = next(iter(layouts))
        layouts[step] = layouts[step].with_control("number of records", params[EXPECTED_COUNT], AT_LAUNCH)


def _options_of_export(sha256: str) -> Mapping[str, Any]:
    export = exports.find(sha256)
    if export is None:
        return {}
    return {"own_export": True, ESCAPES_FORMULAS: export.escapes_formulas}


def _count_of_records(layouts: Iterable[Layout]) -> int | None:
    """The number of records in the file. All steps read the same ones, unless they read different record types."""
    by_type: dict[str, int] = {}
    for layout in layouts:
        read_types = layout.record_types.get("read") or [ANY_TYPE]
        by_type.setdefault(read_types[0], layout.count)
    if not by_type:
        return None
    return by_type.get(ANY_TYPE, sum(by_type.values()))


def _claim_bytes(declared: FileManifest, team: str, manifest: Manifest, replaced_id: str | None) -> None:
    """Refuses or skips a file whose bytes the job has imported already."""
    with_same_bytes = manifests.with_bytes(manifest.job_name, manifest.sha256)
    # Launches that race each other get the same value, so the unique constraint lets only one of them through.
    manifest.exclusive_sha256 = f"{manifest.sha256} {len(with_same_bytes)}"
    standing = manifests.standing(with_same_bytes)
    if not standing:
        return
    earlier = standing[0]
    chain = manifests.chain(earlier)
    if manifest.corrects in chain:
        return
    latest = manifests.last_standing(earlier)
    status = latest.instance.summary.status
    is_replaced = status == Status.COMPLETED and latest.sha256 != manifest.sha256
    if is_replaced and replaced_id == earlier.manifest_id:
        return
    if declared.same_bytes == "skip" and status == Status.COMPLETED and not is_replaced and not manifest.corrects:
        manifest.same_as = earlier
        manifest.exclusive_sha256 = None
        return
    same = f"{manifest.shown_source} has the same bytes as manifest {permitted.manifest_name_for(team, earlier)}"
    if permitted.team_of(earlier.instance.summary) != team:
        raise DuplicateInput(f"{same}, so it would be imported twice.", [ByHand("ask that team about it")])
    if is_replaced:
        raise DuplicateInput(
            f"{same}, which {latest} has since replaced.",
            [
                GiveOption(
                    SAME_BYTES_AS,
                    earlier.manifest_id,
                    condition="if they were loaded there by mistake and belong here",
                    wording="{condition}, add {flag}",
                ),
                OpenInstance(earlier.pk),
            ],
        )
    ways: list[WayForward] = []
    if status in FINISHED:
        ways.append(OpenInstance(latest.pk))
    else:
        ways.append(Restart(latest.pk, wording="finish instance {instance}"))
    ways.append(Correct(latest.manifest_id, latest.pk, wording="to read it again in place of {manifest}, give {flag}"))
    raise DuplicateInput(f"{same}, so it would be imported twice.", ways)


def verify_file(manifest: Manifest, source: str, *, source_is_named: bool) -> None:
    """Refuses a restart unless the pinned bytes can be read.

    An intact kept copy is what is read. A source that the operator names is refused all the same if it differs.
    """
    if manifest.kept and not _is_intact(manifest):
        manifest.kept = ""
    if not manifest.kept:
        _compare(manifest, source)
        manifest.source = source
        manifest.kept = kept_copy_of(source)  # so that an upload of the original also serves a parent's restart
    elif source_is_named and kept_copy_of(source) != manifest.kept:
        with suppress(SourceMissing):
            _compare(manifest, source)


def _is_intact(manifest: Manifest) -> bool:
    try:
        return PinnedFile.digest(manifest.kept).sha256 == manifest.sha256
    except UnreadableInput:
        return False


def _compare(manifest: Manifest, source: str) -> None:
    found = PinnedFile.digest(source).sha256
    if found == manifest.sha256:
        return
    difference = replace(pinned_file(manifest), path=source).first_difference()
    restore = "leave out the source to use the kept copy" if manifest.kept else "restore the original file"
    raise ManifestMismatch(
        f"{shown_source(source)} has SHA-256 {found}, but manifest {manifest.manifest_id} pinned {manifest.sha256}, "
        f"and the first difference is {difference}.",
        [ByHand(restore), correction_of(manifest)],
        changed=(manifest.pk, found) if source == manifest.source and not manifest.kept else None,
    )


def verify_reading(manifest: Manifest, params: Mapping[str, Any]) -> None:
    if not manifest.file_options:
        return
    for name in FILE_OPTIONS:
        pinned = manifest.file_options.get(name)
        detected = [layout.get(name) for layout in manifest.layouts.values()]
        if params.get(name) not in (None, pinned, *detected):
            raise not_pinned_with(manifest, name, FILE_OPTIONS[name], params[name])


def keep_file(manifest: Manifest) -> None:
    if not manifest.kept:
        with pinned_file(manifest).open() as file:
            manifest.kept = storage.keep(file, manifest.sha256)


def pinned_file(manifest: Manifest) -> PinnedFile:
    assert manifest.size is not None
    source = manifest.kept or manifest.source
    return PinnedFile(
        source, manifest.sha256, manifest.size, bytes(manifest.block_digests), bytes(manifest.passage_sums), manifest.pk
    )


def pinned_layout(job: Job, manifest: Manifest, step: str) -> Layout:
    if step in manifest.layouts:
        return Layout(**manifest.layouts[step])
    if manifest.mends_id:  # the file has the records of one step, and this one was added since
        return replace(Layout(**next(iter(manifest.layouts.values()))), positions={}, count=0)
    # A step that was added since: the same bytes and options always give the same layout.
    known = _options_of_export(manifest.sha256)
    return job.file_readers[step].survey(pinned_file(manifest).open, manifest.file_options, known=known)
