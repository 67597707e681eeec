"""Which instance someone means, and with what options."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from django.db import Error

from batchadmin.definition.job import RUN_ID, Job
from batchadmin.definition.manifests import FileManifest
from batchadmin.definition.parameters import SourceField, parse_parameters
from batchadmin.definition.registry import get_job, register
from batchadmin.engine import named_layouts
from batchadmin.errors import InvalidJobParameters, Refusal
from batchadmin.items.files.options import DEFAULT_ENCODING
from batchadmin.repository import instances, manifests, parameters
from batchadmin.repository.keyed_requests import RequestKey
from batchadmin.repository.models import InstanceSummary
from batchadmin.text import quoted, storable

# The answers about the rows that an input lacks.
REMOVE = "remove"
KEEP = "keep"
UNASKED = "unasked"  # stored for the corrections of the first release, which kept rows that have a key


@dataclass(frozen=True)
class LaunchRequest:
    job: Job
    identity: Mapping[str, Any]
    given: Mapping[str, Any]  # as typed: options are parsed once the last attempt's are known
    after_attempt: int | None = None  # the attempt that the operator was looking at
    must_be_new: bool = False  # an instance that exists is refused, not restarted
    corrects: str | None = None
    is_mend: bool = False  # the input has mended rejects of that manifest, and does not take its place
    amend: bool = False
    missing: str = ""
    names_source: bool = False  # whether a person named a file just now, rather than an earlier attempt
    replaces: int | None = None  # the instance that a child corrects, when its parent knows
    resume_limit: int | None = None  # set by a restart that nobody is watching
    note: str = ""  # for the action log
    accept_changes: bool = False  # all that the job and its children have had since the last attempt
    accepted_changes: Sequence[str] = ()  # or only these, which an operator has seen
    team: str | None = None  # that it must have, as its parent's or its form's. See team_rules.py.
    key: RequestKey | None = None  # stored with a new instance, so that a retry of the request finds that
    parent_job: Job | None = None
    parent_id: int = 0  # 0 too while the parent is only being checked
    is_for_open_slot: bool = False  # the scheduler asks, so a pause or a skip that has come meanwhile refuses it

    def __str__(self) -> str:
        return f"{self.job.name} {self.job.label_of(self.identity)}".strip()

    @classmethod
    def to_launch(
        cls,
        job: Job,
        given: Mapping[str, Any],
        *,
        next_run: bool = False,
        corrects: str | None = None,
        mends: str | None = None,
        amend: bool = False,
        missing: str | None = None,
    ) -> "LaunchRequest":
        _refuse_unknown(job, given, job.parameter_fields)
        if next_run:
            if job.manifest or RUN_ID in given:
                named_by = job.manifest.id if job.manifest else RUN_ID
                raise InvalidJobParameters(
                    f"This instance is named by {named_by}, so it cannot take the next run number.",
                    command_line_cause=f"This instance is named by {named_by}, so leave out --next.",
                )
            given = {**given, RUN_ID: instances.next_run_id(job)}
        identity = parse_parameters(job.identity_fields, given, {})
        if mends is not None:
            if corrects is not None:
                raise InvalidJobParameters(
                    "A file is either a correction or mended rejects, and cannot be both.",
                    command_line_cause="A file is either a correction or mended rejects; give --corrects or --mends.",
                )
            corrects = mends
        if corrects is not None:
            corrects = storable(str(corrects).strip())
        return cls(
            job,
            identity,
            given,
            corrects=corrects,
            is_mend=mends is not None,
            amend=amend,
            missing=missing or "",
            names_source=_names_source(job, given),
        )

    @classmethod
    def from_python(
        cls,
        job: Job | str,
        /,
        *,
        corrects: str | None = None,
        mends: str | None = None,
        amend: bool = False,
        missing: str | None = None,
        accept_changes: bool = False,
        **given: Any,
    ) -> "LaunchRequest":
        job = get_job(job) if isinstance(job, str) else register(job)
        request = cls.to_launch(job, given, corrects=corrects, mends=mends, amend=amend, missing=missing)
        return replace(request, accept_changes=accept_changes)

    @classmethod
    def to_restart(
        cls,
        instance_id: int,
        given: Mapping[str, Any],
        after_attempt: int | None = None,
        *,
        amend: bool = False,
        missing: str | None = None,
    ) -> "LaunchRequest":
        summary = instances.get(instance_id)
        with tag_refusals(summary):
            job = get_job(summary.job_name)
            _refuse_unknown(job, given, job.option_fields)
        identity = parameters.load(summary.last_execution_id)[0]
        return cls(
            job,
            identity,
            given,
            after_attempt=after_attempt,
            amend=amend,
            missing=missing or "",
            names_source=_names_source(job, given),
        )

    def first_options(self, team: str) -> dict[str, Any]:
        """The options of a new instance, which may use that team's saved layouts."""
        given = named_layouts.with_saved_options(self.job, team, self.given)
        return parse_parameters(self.job.option_fields, given, self._options_of_import() if self.is_mend else {})

    def options(self, summary: InstanceSummary) -> dict[str, Any]:
        _, kept = parameters.load(summary.last_execution_id)
        named_layouts.refuse_another_layout(self.job, self.given, kept)
        return parse_parameters(self.job.option_fields, self.given, kept)

    def _options_of_import(self) -> dict[str, Any]:
        """Mended rejects are processed with the options that their import had.

        The encoding is not carried over, because a spreadsheet saves the rejects in its own.
        """
        assert self.corrects is not None
        kept: dict[str, Any] = {"encoding": DEFAULT_ENCODING}
        for mended in manifests.with_id([self.job], self.corrects):
            _, options = parameters.load(mended.instance.summary.last_execution_id)
            kept |= {name: value for name, value in options.items() if name in self.job.own_settings}
        return kept


def _names_source(job: Job, given: Mapping[str, Any]) -> bool:
    if isinstance(job.manifest, FileManifest):
        return job.manifest.source in given
    return any(isinstance(job.option_fields.get(name), SourceField) for name in given)


def _refuse_unknown(job: Job, given: Mapping[str, Any], accepted: Mapping[str, Any]) -> None:
    for name in given:
        if name not in accepted:
            raise InvalidJobParameters(
                f"{job.name} takes no {quoted(name)} here; it takes {', '.join(accepted) or 'no parameters'}."
            )


@contextmanager
def tag_refusals(summary: InstanceSummary | None) -> Iterator[None]:
    """Notes on a refusal which instance it concerns."""
    try:
        yield
    except Refusal as refusal:
        if summary:
            refusal.instance_id = summary.pk
        raise


@contextmanager
def tag_team(team: str | None) -> Iterator[None]:
    """Notes on a refusal who may read it in the audit log, in case it concerns no instance."""
    try:
        yield
    except Refusal as refusal:
        if refusal.team is None:
            refusal.team = team
        raise


@contextmanager
def refusing_errors(what: str) -> Iterator[None]:
    """Turns an error in a job's own code into a refusal, when there is no execution yet that could fail."""
    try:
        yield
    except (Refusal, Error):
        raise
    except Exception as error:
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        raise InvalidJobParameters(f"{what} raised {error!r}; fix that first.{notes}") from error
