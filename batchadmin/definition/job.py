from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any, cast

from django import forms
from django.core.checks import CheckMessage
from django.db import models

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.flow import Flow
from batchadmin.definition.job_checks import check_definition, holds_an_approval
from batchadmin.definition.manifests import CLAIMS, SAME_BYTES_AS, FileManifest, QueryManifest
from batchadmin.definition.names import check_name
from batchadmin.definition.parameter_types import describe, to_text
from batchadmin.definition.parameters import SourceField, TargetField
from batchadmin.definition.schedule import Schedule
from batchadmin.definition.steps import Step
from batchadmin.definition.timetable import Timetable
from batchadmin.items.files.options import FILE_OPTIONS
from batchadmin.items.files.reader import FileReader
from batchadmin.items.stored_rows import ManifestRows
from batchadmin.teams import NO_TEAM

RUN_ID = "run_id"
_RUN_ID_HELP = "A new number makes a new instance, which does the work again."
LAYOUT = "layout"
_LAYOUT_FIELD = forms.CharField(
    required=False, label="Saved layout", help_text="The answers that were saved from an earlier file of this kind."
)


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    _: KW_ONLY
    steps: Sequence[Step]
    identity: Mapping[str, forms.Field] = field(default_factory=dict)
    options: Mapping[str, forms.Field] = field(default_factory=dict)
    manifest: FileManifest | QueryManifest | None = None
    restartable: bool = True
    serial: bool | None = None  # see `is_serial`
    schedule: Schedule | None = None
    takes_mended_rejects: bool = False  # promises that every step is right for a file of only a few records, too
    team: str = NO_TEAM  # only its groups can see and operate the job
    approve_changes: bool = False  # a second person must approve whenever an operator changes or removes stored rows
    description: str = ""
    expected_every: timedelta | None = None  # the console calls the job overdue after this long without a completion
    announce_completion: bool = False  # each completion sends an alert, with the counts
    flow: Flow = field(init=False)

    def __post_init__(self) -> None:
        check_name("job", self.name)
        object.__setattr__(self, "flow", Flow(self.steps))
        check_definition(self)

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    @cached_property
    def identity_fields(self) -> Mapping[str, forms.Field]:
        if self.manifest or RUN_ID in self.identity:
            return self.identity
        return {
            **self.identity,
            RUN_ID: forms.IntegerField(required=False, min_value=1, label="Run number", help_text=_RUN_ID_HELP),
        }

    @cached_property
    def option_fields(self) -> Mapping[str, forms.Field]:
        """The declared options, then those that come with the job's steps and manifest."""
        implied = {name: option for step in self.all_steps for name, option in step.options.items()}
        if self.file_readers:
            implied[LAYOUT] = _LAYOUT_FIELD
        if self.manifest:
            implied |= self.manifest.options
        declared = {*self.identity, *self.options}
        return {**self.options, **{name: option for name, option in implied.items() if name not in declared}}

    @property
    def parameter_fields(self) -> Mapping[str, forms.Field]:
        """Every parameter that a launch can give: the identifying ones, then the options."""
        return {**self.identity_fields, **self.option_fields}

    @cached_property
    def restart_options(self) -> Mapping[str, forms.Field]:
        """The options that a restart may change, because they are not pinned with a manifest."""
        pinned = {*FILE_OPTIONS, *CLAIMS, SAME_BYTES_AS} if any(job.manifest for job in self.family) else set()
        if self.takes_layout:
            pinned.add(LAYOUT)
        return {name: option for name, option in self.option_fields.items() if name not in pinned}

    @cached_property
    def own_settings(self) -> list[str]:
        """The declared options, without the input, those that describe it, and the files that the job writes."""
        of_one_input = {*(self.file_parameters or ()), *FILE_OPTIONS, *CLAIMS, SAME_BYTES_AS}
        declared = (name for name, option in self.options.items() if not isinstance(option, TargetField))
        return [name for name in declared if name not in of_one_input]

    @property
    def takes_layout(self) -> bool:
        """Whether it has the option `layout`. It does not if the job has a parameter of its own by that name."""
        return self.option_fields.get(LAYOUT) is _LAYOUT_FIELD

    @property
    def needs_preview(self) -> bool:
        """Whether a person should look before launching it, since a file may be the wrong one."""
        return self.syncs or self.pins_a_file

    @property
    def pins_a_file(self) -> bool:
        """Whether it, or a child, has a FileManifest."""
        return any(isinstance(member.manifest, FileManifest) for member in self.family)

    @cached_property
    def all_steps(self) -> list[Step]:
        """Every step, including those in branches, FlowSteps and Splits, but not those of child jobs."""
        return [node.step for node in self.flow.walk()]

    @cached_property
    def step_names(self) -> list[str]:
        return [step.name for step in self.all_steps]

    @cached_property
    def file_readers(self) -> Mapping[str, FileReader]:
        """By step name, the readers of the manifest's file."""
        readers = {
            step.name: cast(FileReader, step.chunk_reader)
            for step in self.chunk_steps
            if step.chunk_reader.reads_pinned_file
        }
        return {name: reader.beside(readers.values()) for name, reader in readers.items()}

    @cached_property
    def hidden_in_file(self) -> list[models.Field]:
        """The encrypted fields that any step fills from the manifest's file. Any column may hold their values."""
        return [field for reader in self.file_readers.values() for field in reader.hidden_fields]

    @cached_property
    def manifest_steps(self) -> list[str]:
        """The steps that read the manifest's records."""
        if isinstance(self.manifest, QueryManifest):
            return [step.name for step in self.chunk_steps if step.reader is self.manifest.rows]
        return list(self.file_readers)

    @cached_property
    def file_parameters(self) -> tuple[str, str] | None:
        """The names of the id and the source of its file manifest, or those that it forwards to a child's."""
        if isinstance(self.manifest, FileManifest):
            return self.manifest.id, self.manifest.source
        for step in self.all_steps:
            for names in filter(None, (child.file_parameters for child in step.child_jobs)):
                manifest_id, source = map(step.forwarding, names)
                if manifest_id and source and manifest_id in self.identity and source in self.options:
                    return manifest_id, source
        return None

    @cached_property
    def sources(self) -> list[str]:
        """The names of the parameters that give it a file."""
        declared = {**self.identity, **self.options}
        return [name for name, parameter in declared.items() if isinstance(parameter, SourceField)]

    @cached_property
    def unpinned_sources(self) -> list[str]:
        """The names of the parameters that give it a file, without its own manifest's source."""
        pinned = self.manifest.source if isinstance(self.manifest, FileManifest) else None
        return [name for name in self.sources if name != pinned]

    @cached_property
    def family(self) -> list["Job"]:
        """This job, its children, and theirs."""
        below = (member for step in self.all_steps for child in step.child_jobs for member in child.family)
        return list(dict.fromkeys([self, *below]))

    def check(self) -> Iterator[CheckMessage]:
        """Finds the mistakes that depend on settings, such as the database in use."""
        for step in self.chunk_steps:
            yield from step.check(self)

    @property
    def chunk_steps(self) -> list[ChunkStep]:
        return [step for step in self.all_steps if isinstance(step, ChunkStep)]

    @property
    def syncs(self) -> bool:
        """Whether it, or a child, has a writer with a sync."""
        return any(step.chunk_writer.sync for job in self.family for step in job.chunk_steps)

    @cached_property
    def is_serial(self) -> bool:
        """Unless it says otherwise, a scheduled job is serial if a late slot could overwrite a later one."""
        if self.serial is not None or self.schedule is None:
            return bool(self.serial)
        updates_rows = any(step.chunk_writer.updates_rows for job in self.family for step in job.chunk_steps)
        return self.syncs or updates_rows or any(member.serial for member in self.family)

    @property
    def waits_for_failed(self) -> bool:
        """Whether its schedule launches nothing later while an instance is unfinished."""
        assert self.schedule
        return self.is_serial if self.schedule.wait_for_failed is None else self.schedule.wait_for_failed

    @property
    def timetable(self) -> Timetable:
        assert self.schedule
        return Timetable(
            self.schedule, is_by_day=isinstance(self.identity.get(self.schedule.parameter or ""), forms.DateField)
        )

    def label_of(self, identity: Mapping[str, Any]) -> str:
        """An identity as text. It leaves out a manifest's id that only repeats the slot, as a schedule gives it."""
        name = self.schedule.parameter if self.schedule else None
        id_name = self.manifest_id_parameter
        if not name or not id_name or name == id_name or name not in identity:
            return describe(identity)
        if identity.get(id_name) == to_text(identity[name]):
            return describe({each: value for each, value in identity.items() if each != id_name})
        return describe(identity)

    @property
    def manifest_id_parameter(self) -> str | None:
        """The name of the parameter that is its own manifest's id, or that it forwards as a child's."""
        if self.manifest:
            return self.manifest.id
        return self.file_parameters[0] if self.file_parameters else None

    @property
    def manifest_rows(self) -> dict[str, ManifestRows]:
        """By step name, for each writer that can tell which rows a manifest wrote."""
        found = {step.name: step.chunk_writer.manifest_rows for step in self.chunk_steps}
        return {name: rows for name, rows in found.items() if rows is not None}

    @property
    def uses_approvals(self) -> bool:
        """Whether it or a child can wait for approval."""
        return any(member.approve_changes for member in self.family) or any(map(holds_an_approval, self.flow.nodes))

    def step_named(self, name: str) -> Step:
        return self.all_steps[self.step_names.index(name)]
