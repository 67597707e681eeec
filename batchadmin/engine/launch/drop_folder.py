"""Decides what an unattended launch does with each file of a folder."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from fnmatch import fnmatchcase
from typing import NoReturn

from django.db import OperationalError

from batchadmin import db
from batchadmin.definition.job import Job
from batchadmin.definition.parameters import TargetField
from batchadmin.engine.launch.admit import note_change
from batchadmin.engine.launch.arrivals import Readiness, Sighting
from batchadmin.engine.launch.validation import validate_launch
from batchadmin.engine.leases.recovery import is_live, recover_if_lost
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import (
    DuplicateInput,
    InvalidJobParameters,
    JobInstanceAlreadyComplete,
    JobNotRestartable,
    ManifestMismatch,
    Refusal,
    StorageUnavailable,
    UnreadableInput,
    WorkerLost,
)
from batchadmin.manifests.pinned_file import PinnedFile
from batchadmin.repository import approvals, instances, manifests, parameters, permitted, relatives
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Failure, InstanceSummary, Manifest, Status
from batchadmin.repository.models.spring import FINISHED
from batchadmin.storages import local_copies
from batchadmin.storages.base import FileState
from batchadmin.storages.patterns import check_pattern, files_matching
from batchadmin.storages.reading import version_of
from batchadmin.storages.stores import local_path_of, locate, state_of
from batchadmin.ways_forward import Abandon, ByHand, Correct, Restart


@dataclass(frozen=True)
class Candidate:
    """Either a request to run, or why there is none."""

    name: str
    request: LaunchRequest | None = None
    outcome: str = ""
    problem: Refusal | None = None  # if it needs a person
    is_finished: bool = False  # nothing is left to do for this file


class DropFolder:
    def __init__(self, job: Job, pattern: str, given: Mapping[str, str], readiness: Readiness, actor: Actor) -> None:
        names = job.file_parameters
        if names is None:
            raise InvalidJobParameters(
                "--each needs a job with a FileManifest, or one that forwards its file to a child job that has one; "
                f"{job.name} is neither."
            )
        if set(names) & set(given):
            raise InvalidJobParameters(f"--each gives {' and '.join(names)} for each file, so leave them out.")
        self._job = job
        self._names = names
        self._given = given
        self._actor = actor
        self.is_serial = any(member.is_serial for member in job.family)
        self._pattern = os.path.expanduser(pattern)
        self._readiness = readiness
        self._marker = readiness.marker
        self._request("example")  # mistakes in the other parameters show even while the folder is empty
        check_pattern(self._pattern)

    def _request(self, path: str) -> LaunchRequest:
        name = os.path.basename(path)
        stem, _ = os.path.splitext(name)
        given = dict(self._given)
        for option, value in self._given.items():
            if isinstance(self._job.option_fields.get(option), TargetField):
                given[option] = value.replace("{stem}", stem)
        id_parameter, source_parameter = self._names
        given[id_parameter] = name
        given[source_parameter] = path
        request = LaunchRequest.to_launch(self._job, given)
        request.first_options(self._job.team)  # refuses options that are not valid
        return request

    def candidates(self) -> Iterator[Candidate]:
        """Files that have an instance come first. Each is judged only when its turn comes.

        It raises StorageUnavailable if the folder cannot be listed, and stops early if that becomes so.
        """
        paths = [path for path in files_matching(self._pattern) if not (self._marker and path.endswith(self._marker))]
        began = {path: self._first_sighting(path) for path in paths}
        for path in sorted(paths, key=lambda path: (not self._has_instance(path), _in_order(os.path.basename(path)))):
            try:
                candidate = self._look_at(began[path] or Sighting.of(path))
            except Refusal as refusal:
                candidate = Candidate(path, problem=refusal)
            yield candidate
            if isinstance(candidate.problem, StorageUnavailable):
                try:
                    self._require_storage()
                except Refusal:  # each of the other files would wait for it in turn
                    return

    def _require_storage(self) -> None:
        """Tells an outage of the whole storage, for which it raises, from a fault with one file."""
        files_matching(self._pattern)

    def _first_sighting(self, path: str) -> Sighting | None:
        """None if only this file is at fault. That is reported when the file's turn comes."""
        try:
            return Sighting.of(path)
        except StorageUnavailable:
            self._require_storage()
        except (InvalidJobParameters, UnreadableInput):  # no address can have its name, or it is kept back
            pass
        return None

    @local_copies.reusing()
    def _look_at(self, first: Sighting) -> Candidate:
        path = first.path
        was_whole_before = self._known_digest(path, first.state) is not None
        if was_whole_before or self._readiness.is_whole(first) or self._outlasted_its_marker(path):
            return self._judge(path, self._request(path))
        return Candidate(path, outcome="left alone: it may still be being written")

    def _chain_of(self, path: str) -> list[Manifest]:
        files = [each for each in manifests.with_id(self._job.family, os.path.basename(path)) if each.is_file]
        return manifests.chain(files[0]) if files else []

    def _known_digest(self, path: str, state: FileState | None) -> str | None:
        """The digest of a remote file that has not changed since it was last matched with a manifest, or else None."""
        if state is None or local_path_of(path):
            return None
        version = version_of(*locate(path), state)
        return next((each.sha256 for each in self._chain_of(path) if each.remote_version == version), None)

    def _digest_of(self, path: str, chain: list[Manifest]) -> str:
        if known := self._known_digest(path, state_of(path)):
            return known
        file = PinnedFile.digest(path)
        same_bytes = [each for each in chain if each.sha256 == file.sha256]
        if same_bytes and file.remote_version:
            with suppress(OperationalError), db.brief_lock_wait():  # it only saves the next download
                manifests.note_remote_version(same_bytes[0].pk, file.remote_version)
        return file.sha256

    def _has_instance(self, path: str) -> bool:
        with suppress(Refusal):
            return instances.find(self._job, self._request(path).identity) is not None
        return False

    def _outlasted_its_marker(self, path: str) -> bool:
        """A file that was resent without a new marker would otherwise never be looked at again."""
        state = state_of(path) if self._marker else None
        return state is not None and state.age_in_seconds >= self._readiness.quiet_seconds and self._has_instance(path)

    def _refuse_if_late(self, path: str) -> None:
        if not self.is_serial:
            return
        name = os.path.basename(path)
        for other in manifests.latest_ids(list(self._job.family)):
            if fnmatchcase(other, os.path.basename(self._pattern)) and _in_order(other) > _in_order(name):
                later = permitted.manifest_name_for(self._job.team, manifests.with_id(self._job.family, other)[-1])
                raise JobNotRestartable(
                    f"{name} comes before {later}, which has run already and must not be overwritten by older input; "
                    "move it away, or launch it yourself."
                )

    def _judge(self, path: str, request: LaunchRequest) -> Candidate:
        summary = instances.find(self._job, request.identity)
        if summary is None:
            self._refuse_if_late(path)
            return Candidate(path, replace(request, must_be_new=True))
        if is_live(summary):
            return Candidate(path, outcome=f"left alone: instance {summary.pk} is running")
        if summary.status in FINISHED or summary.is_undone:
            return self._judge_finished(path, request, summary)
        recover_if_lost(summary, self._actor)
        summary = instances.get(summary.pk)
        if approvals.waiting_for(summary.pk):
            return Candidate(path, outcome=f"left alone: instance {summary.pk} is waiting for approval")
        if summary.interrupted:
            return Candidate(
                path, replace(request, after_attempt=summary.attempts, resume_limit=instances.RESUME_LIMIT)
            )
        failure = Failure.objects.filter(pk=summary.last_execution_id).first()
        if failure is None or failure.error_type == WorkerLost.__name__:
            return Candidate(path, outcome=f"left alone: someone stopped instance {summary.pk}")
        if failure.blame and request.options(summary) == parameters.load(summary.last_execution_id)[1]:
            validate_launch(request)  # a resent file is the more useful news
            raise JobNotRestartable(f"Instance {summary.pk} would fail on the same record again. {summary.error}")
        return Candidate(path, replace(request, after_attempt=summary.attempts))

    def _judge_finished(self, path: str, request: LaunchRequest, summary: InstanceSummary) -> Candidate:
        chain = self._chain_of(path)
        for member in [summary, *(each.instance.summary for each in chain)]:
            if member.undo_id and not member.is_undone:
                return _judge_unfinished_undo(path, member, instances.get(member.undo_id))
        loaded_as = summary
        if chain:
            digest = self._digest_of(path, chain)
            same_bytes = [each for each in chain if each.sha256 == digest]
            if not same_bytes:
                _refuse_other_bytes(path, request, summary, chain)
            standing = [each for each in same_bytes if not each.instance.summary.is_undone]
            if standing:
                _refuse_if_sent_again(path, standing[-1], chain)
            elif not summary.is_undone:  # its child was undone alone, or these are the bytes of an undone correction
                loaded_as = same_bytes[-1].instance.summary
        # The job's child may have been corrected alone.
        for instance_id in [summary.pk, *(each.pk for each in chain[:1])]:
            correction = relatives.standing_correction(instance_id)
            if correction and is_live(correction):
                return Candidate(path, outcome=f"left alone: its correction, instance {correction.pk}, is running")
            if correction and correction.status not in FINISHED:
                raise JobNotRestartable(
                    f"Its correction, instance {correction.pk}, is unfinished.",
                    [Restart(correction.pk, wording="restart or abandon it"), Abandon(correction.pk)],
                )
        ending = "was undone" if loaded_as.is_undone else f"is {loaded_as.status.lower()}"
        return Candidate(path, outcome=f"passed over: instance {loaded_as.pk} {ending}", is_finished=True)


def _judge_unfinished_undo(path: str, target: InstanceSummary, undo: InstanceSummary) -> Candidate:
    if is_live(undo):
        return Candidate(path, outcome=f"left alone: instance {target.pk} is being undone by instance {undo.pk}")
    # If the target is a child, the undo may be its parent's, so the undo itself is what to restart.
    raise JobNotRestartable(
        f"The undo of instance {target.pk} has begun, but not finished.",
        [Restart(undo.pk, wording="restart it, as instance {instance}")],
    )


def _refuse_other_bytes(path: str, request: LaunchRequest, summary: InstanceSummary, chain: list[Manifest]) -> NoReturn:
    if all(each.instance.summary.is_undone for each in chain) or summary.is_undone:
        raise ManifestMismatch(
            f"{path} has been resent with other bytes, but an instance that was undone has already used its name.",
            [ByHand("give the file a new name")],
        )
    last = manifests.last_standing(chain[0])
    if last == chain[0]:  # otherwise its advice would be to correct a manifest that has a correction already
        try:
            with suppress(JobInstanceAlreadyComplete):
                validate_launch(request)  # for its account of the difference
        except ManifestMismatch as mismatch:
            note_change(mismatch)
            raise
        except Refusal:
            pass
    raise ManifestMismatch(
        f"{path} has been resent with other bytes.",
        [Correct(last.manifest_id, last.pk, wording="launch it under a new id with {flag}")],
    )


def _refuse_if_sent_again(path: str, same_bytes: Manifest, chain: list[Manifest]) -> None:
    """Refuses a file whose bytes a correction has replaced, if it arrived after that correction.

    Otherwise it is only the old file, which nobody has moved away.
    """
    corrections = [
        each
        for each in chain
        if each.pk > same_bytes.pk
        and not each.mends_id
        and each.instance.summary.status == Status.COMPLETED
        and not each.instance.summary.is_undone
    ]
    if not corrections:
        return
    current = corrections[-1]
    last = manifests.last_standing(current)
    held_the_correction = os.path.realpath(current.source) == os.path.realpath(path)
    if held_the_correction or _has_arrived_since(path, current.instance.summary.created_at):
        raise DuplicateInput(
            f"{path} has been sent again with the bytes of manifest {same_bytes}, which {current} has since replaced.",
            [
                ByHand("move it away to keep the correction"),
                Correct(last.manifest_id, last.pk, wording="launch it under a new id with {flag} to go back"),
            ],
        )


def _has_arrived_since(path: str, moment: datetime) -> bool:
    """A sender can keep a file's old modification time, as `rsync -t` does, but cannot set its change time."""
    local_path = local_path_of(path)
    if local_path is None:  # only the modification time is known, which in S3 is that of the upload
        state = state_of(path)
        return state is not None and state.modified_ns / 1e9 > moment.timestamp()
    with suppress(OSError):
        return os.stat(local_path).st_ctime > moment.timestamp()
    return False


def _in_order(name: str) -> list[str | int]:
    """9.csv comes before 10.csv."""
    parts = re.split("([0-9]+)", name)  # text and numbers take turns, and text comes first
    return [int(part) if index % 2 == 1 else part for index, part in enumerate(parts)]
