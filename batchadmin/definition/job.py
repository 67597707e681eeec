from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import NoReturn

from django import forms
from django.core.checks import CheckMessage

from batchadmin.definition.flow import Flow
from batchadmin.definition.names import check_name
from batchadmin.definition.parameter_types import type_of_field
from batchadmin.definition.steps import ChunkStep, Step
from batchadmin.errors import InvalidJobDefinition
from batchadmin.items.csv_reader import CsvReader
from batchadmin.items.model_writer import ModelWriter

RUN_ID = "run_id"
SOURCE_VERSION = "source_version"


@dataclass(frozen=True)
class FileManifest:
    """Pins a job's input file. Both values are names of the job's parameters."""

    id: str
    source: str


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    _: KW_ONLY
    steps: Sequence[Step]
    identity: Mapping[str, forms.Field] = field(default_factory=dict)
    options: Mapping[str, forms.Field] = field(default_factory=dict)
    manifest: FileManifest | None = None
    restartable: bool = True
    flow: Flow = field(init=False)

    def __post_init__(self) -> None:
        check_name("job", self.name)
        object.__setattr__(self, "flow", Flow(self.steps))
        self._check_steps()
        self._check_parameters()
        self._check_manifest()

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    @cached_property
    def identity_fields(self) -> Mapping[str, forms.Field]:
        if self.manifest or RUN_ID in self.identity:
            return self.identity
        return {**self.identity, RUN_ID: forms.IntegerField(required=False, min_value=1)}

    @cached_property
    def option_fields(self) -> Mapping[str, forms.Field]:
        """The declared options, then those that come with the job's steps and manifest."""
        implied = {name: option for step in self.all_steps for name, option in step.options.items()}
        if self.manifest:
            implied[SOURCE_VERSION] = forms.CharField(required=False, max_length=255)
        declared = {*self.identity, *self.options}
        return {**self.options, **{name: option for name, option in implied.items() if name not in declared}}

    @cached_property
    def all_steps(self) -> list[Step]:
        """With those in branches, FlowSteps and Splits, but not those of child jobs."""
        return [node.step for node in self.flow.walk()]

    @cached_property
    def step_names(self) -> list[str]:
        return [step.name for step in self.all_steps]

    @cached_property
    def file_readers(self) -> Mapping[str, CsvReader]:
        """By step name, the readers of the manifest's file."""
        return {step.name: step.reader for step in self._chunk_steps if isinstance(step.reader, CsvReader)}

    def check(self) -> Iterator[CheckMessage]:
        """Finds the mistakes that depend on settings, such as the database in use."""
        for writer in self._model_writers:
            yield from writer.check(self)

    @property
    def _chunk_steps(self) -> list[ChunkStep]:
        return [step for step in self.all_steps if isinstance(step, ChunkStep)]

    @property
    def _model_writers(self) -> list[ModelWriter]:
        return [step.writer for step in self._chunk_steps if isinstance(step.writer, ModelWriter)]

    def _check_steps(self) -> None:
        for name, uses in Counter(self.step_names).items():
            if uses > 1:
                self._refuse(f"two steps are named {name}; restarts find steps by name, so rename one")

    def _check_parameters(self) -> None:
        for name in self.identity_fields.keys() & self.options.keys():
            self._refuse(f"{name} identifies the instance, so it cannot also be an option")
        for name, parameter in {**self.identity, **self.options}.items():
            check_name("parameter", name)
            if type_of_field(parameter) is None:
                self._refuse(
                    f"declare {name} as a form field for one text, choice, number, boolean, date, "
                    "time or UUID, such as forms.CharField()"
                )

    def _check_manifest(self) -> None:
        if self.manifest is None:
            if self.file_readers or any(writer.provenance for writer in self._model_writers):
                self._refuse("CsvReader and provenance need a pinned input; add manifest=FileManifest(...)")
            return
        if self.manifest.id not in self.identity or not self.identity[self.manifest.id].required:
            self._refuse(f"declare the manifest's id, {self.manifest.id}, as a required field of identity")
        source = {**self.identity, **self.options}.get(self.manifest.source)
        if source is None or not source.required:
            self._refuse(f"declare the manifest's source, {self.manifest.source}, as a required SourceField")

    def _refuse(self, problem: str) -> NoReturn:
        raise InvalidJobDefinition(f"Job {self.name}: {problem}.")
