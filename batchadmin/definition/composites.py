"""Steps that are made of other steps, or of another job."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from django import forms

from batchadmin.definition.flow import Flow
from batchadmin.definition.job import Job
from batchadmin.definition.parameters import SourceField, TargetField, needs_value
from batchadmin.definition.steps import Step
from batchadmin.definition.transitions import COMPLETED, FAILED, matches
from batchadmin.errors import InvalidJobDefinition, InvalidJobParameters

if TYPE_CHECKING:
    from batchadmin.engine.steps.run import Run


@dataclass(frozen=True, eq=False)
class FlowStep(Step):
    """Runs `steps` as one step of the same execution."""

    stored_name = "FlowStep"

    steps: Sequence[Step]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "flows", (Flow(self.steps),))


@dataclass(frozen=True, eq=False)
class Split(Step):
    """Runs its branches at the same time, and waits for all. Each is a step or a list of steps."""

    stored_name = "Split"

    branches: Sequence[Step | Sequence[Step]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.branches, list | tuple) or not self.branches:
            raise InvalidJobDefinition(f"Step {self.name}: give a list of branches.")
        if not all(matches(pattern, COMPLETED) or matches(pattern, FAILED) for pattern in self.on):
            raise InvalidJobDefinition(
                f"Step {self.name}: a split ends COMPLETED or FAILED, so its `on` can match nothing else; "
                "put other transitions on the steps inside it."
            )
        object.__setattr__(self, "flows", tuple(map(Flow, self.branches)))


@dataclass(frozen=True)
class Forward:
    sources: Mapping[str, str]  # by the child's name for it, the name to look up

    def __call__(self, run: "Run") -> dict[str, Any]:
        known = {**run.params, **run.job_context, **run.context}
        for source in self.sources.values():
            if source not in known:
                raise InvalidJobParameters(
                    f"Step {run.step} forwards {source}, which is not in its context, the job context or the "
                    f"parameters of {run.job.name}; declare it, or have an earlier step put it in run.job_context."
                )
        return {name: known[source] for name, source in self.sources.items()}


def forward(*names: str, **renamed: str) -> Forward:
    """Hands a child these values and no others. `source="path"` gives it our `path` as its `source`."""
    return Forward({name: name for name in names} | renamed)


@dataclass(frozen=True, eq=False)
class JobStep(Step):
    """Runs `job` inline, as an instance of its own, with the parameters that `parameters(run)` returns."""

    stored_name = "JobStep"

    job: Job
    _: KW_ONLY
    parameters: Callable[["Run"], Mapping[str, Any]] = forward()  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        super().__post_init__()
        # A child exists before its parent is defined, so jobs cannot form a cycle.
        if not isinstance(self.job, Job):
            raise InvalidJobDefinition(f"Step {self.name}: import the child Job and pass it, not {self.job!r}.")
        self.require_plain_function("parameters", self.parameters)
        if isinstance(self.parameters, Forward):
            self._check_forwarded(self.parameters.sources)

    @property
    def child_jobs(self) -> Sequence[Job]:
        return [self.job]

    @property
    def forwarded_paths(self) -> Mapping[str, type[forms.Field]]:
        sources = self.parameters.sources if isinstance(self.parameters, Forward) else {}
        fields = {**self.job.identity, **self.job.options}
        paths: dict[str, type[forms.Field]] = {}
        for name, source in sources.items():
            for kind in (SourceField, TargetField):
                if isinstance(fields.get(name), kind):
                    paths[source] = kind
        return paths

    def forwarding(self, name: str) -> str | None:
        return self.parameters.sources.get(name) if isinstance(self.parameters, Forward) else None

    def forwards_all(self, names: Iterable[str]) -> bool:
        """Whether the child gets each of these parameters from the parent's one of the same name."""
        return all(self.forwarding(name) == name for name in names)

    def _check_forwarded(self, names: Mapping[str, str]) -> None:
        fields = self.job.parameter_fields
        for name in names:
            if name not in fields:
                raise InvalidJobDefinition(
                    f"Step {self.name}: {self.job.name} takes no {name}, only {', '.join(fields)}."
                )
        for name, field in fields.items():
            if needs_value(field) and name not in names:
                raise InvalidJobDefinition(f"Step {self.name}: {self.job.name} needs {name}; add it to forward().")
