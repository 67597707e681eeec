"""Decides what an unattended launch does with each file of a folder."""

import glob
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from batchadmin.definition.job import Job
from batchadmin.definition.parameters import TargetField
from batchadmin.engine.launch.admit import note_change
from batchadmin.engine.launch.validation import validate_launch
from batchadmin.engine.leases.recovery import is_live, recover_if_lost
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import (
    InvalidJobParameters,
    JobInstanceAlreadyComplete,
    JobNotRestartable,
    ManifestMismatch,
    Refusal,
    WorkerLost,
)
from batchadmin.manifests.pinned_file import PinnedFile
from batchadmin.repository import instances, manifests, parameters
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Failure, InstanceSummary
from batchadmin.repository.models.spring import FINISHED

SETTLE_SECONDS = 30


@dataclass(frozen=True)
class Candidate:
    """Either a request to run, or why there is none."""

    name: str
    request: LaunchRequest | None = None
    outcome: str = ""
    problem: Refusal | None = None  # if it needs a person
    is_settled: bool = False  # nothing is left to do for this file


class DropFolder:
    def __init__(
        self, job: Job, pattern: str, given: Mapping[str, str], settle: float, marker: str | None, actor: Actor
    ) -> None:
        names = job.file_parameters
        if names is None:
            raise InvalidJobParameters(
                f"--each needs a job with a FileManifest, or one that forwards to it; {job.name} is neither."
            )
        if set(names) & set(given):
            raise InvalidJobParameters(f"--each gives {' and '.join(names)} for each file, so leave them out.")
        self._job, self._names, self._given, self._actor = job, names, given, actor
        self.is_serial = any(member.serial for member in job.family)
        self._pattern, self._settle, self._marker = os.path.expanduser(pattern), settle, marker
        self._request("example")  # mistakes in the other parameters show even while the folder is empty
        folder = os.path.dirname(self._pattern) or "."
        if not glob.has_magic(folder) and not os.path.isdir(folder):
            raise InvalidJobParameters(f"There is no folder {folder}; check the pattern, and that it is mounted.")

    def _request(self, path: str) -> LaunchRequest:
        name = os.path.basename(path)
        given = {
            option: value.replace("{stem}", os.path.splitext(name)[0])
            if isinstance(self._job.option_fields.get(option), TargetField)
            else value
            for option, value in self._given.items()
        }
        request = LaunchRequest.to_launch(self._job, {**given, **dict(zip(self._names, (name, path), strict=True))})
        request.options(None)
        return request

    def arrivals(self) -> Iterator[Candidate]:
        """Files that have an instance come first. Each is judged only when its turn comes."""
        found = (os.path.abspath(each) for each in glob.glob(self._pattern, recursive=True) if os.path.isfile(each))
        paths = [path for path in found if not (self._marker and path.endswith(self._marker))]
        began = {path: (_state(path), time.monotonic()) for path in paths}
        for path in sorted(paths, key=lambda path: (not self._has_instance(path), _in_order(os.path.basename(path)))):
            try:
                if self._is_whole(path, *began[path]) or self._outlasted_its_marker(path):
                    yield self._judge(path, self._request(path))
                else:
                    yield Candidate(path, outcome="left alone: it may still be being written")
            except Refusal as refusal:
                yield Candidate(path, problem=refusal)

    def _has_instance(self, path: str) -> bool:
        with suppress(Refusal):
            return instances.find(self._job, self._request(path).identity) is not None
        return False

    def _is_whole(self, path: str, first_seen: tuple[int, int] | None, seen_at: float) -> bool:
        if (state := _state(path)) is None:
            return False
        if self._marker:
            return (marker := _state(path + self._marker)) is not None and marker[1] >= state[1]
        quiet_for = max(time.time() - state[1] / 1e9, time.monotonic() - seen_at)
        if state == first_seen and quiet_for < self._settle:
            time.sleep(self._settle - quiet_for)
        return _state(path) == first_seen

    def _outlasted_its_marker(self, path: str) -> bool:
        """A file that was resent without a new marker would otherwise never be looked at again."""
        state = _state(path) if self._marker else None
        return state is not None and time.time() - state[1] / 1e9 >= self._settle and self._has_instance(path)

    def _refuse_if_late(self, path: str) -> None:
        name = os.path.basename(path)
        for other in manifests.latest_ids([member for member in self._job.family if self.is_serial]):
            if fnmatchcase(other, os.path.basename(self._pattern)) and _in_order(other) > _in_order(name):
                raise JobNotRestartable(
                    f"{name} comes before {other}, which has run already and must not be overwritten by older input; "
                    "move it away, or launch it yourself."
                )

    def _judge(self, path: str, request: LaunchRequest) -> Candidate:
        summary = instances.find(self._job, request.identity)
        if summary is None:
            self._refuse_if_late(path)
            return Candidate(path, replace(request, after_attempt=0))
        if is_live(summary):
            return Candidate(path, outcome=f"left alone: instance {summary.pk} is running")
        if summary.status in FINISHED:
            self._check_resent(path, request, summary)
            if is_live(latest := instances.last_successor(summary)):
                return Candidate(path, outcome=f"left alone: its correction, instance {latest.pk}, is running")
            if latest.status not in FINISHED:
                raise JobNotRestartable(f"Its correction, instance {latest.pk}, is unfinished; restart or abandon it.")
            return Candidate(
                path, outcome=f"passed over: instance {summary.pk} is {summary.status.lower()}", is_settled=True
            )
        recover_if_lost(summary, self._actor)
        summary = instances.get(summary.pk)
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

    def _check_resent(self, path: str, request: LaunchRequest, summary: InstanceSummary) -> None:
        owner = next(iter(manifests.with_id(self._job.family, os.path.basename(path))), None)
        if owner is None or PinnedFile.digest(path).sha256 in {each.sha256 for each in manifests.chain(owner)}:
            return
        try:
            with suppress(JobInstanceAlreadyComplete):
                validate_launch(request)  # for its account of the difference
        except ManifestMismatch as mismatch:
            note_change(mismatch)
            raise
        except Refusal:
            pass
        latest = manifests.chain(owner)[-1]
        raise ManifestMismatch(
            f"{path} has been resent with other bytes; launch it under a new id with --corrects {latest}."
        )


def _in_order(name: str) -> list[str | int]:
    """9.csv comes before 10.csv."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", name))]


def _state(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.stat(path)
        return found.st_size, found.st_mtime_ns
    return None
