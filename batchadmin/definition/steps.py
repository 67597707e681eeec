import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from django import forms
from django.db import DEFAULT_DB_ALIAS

from batchadmin.definition.names import check_name
from batchadmin.definition.retry import Retry
from batchadmin.definition.transitions import is_for_failure
from batchadmin.errors import InvalidJobDefinition

if TYPE_CHECKING:
    from batchadmin.definition.flow import Flow
    from batchadmin.definition.job import Job
    from batchadmin.engine.steps.run import Run

AGAIN = object()  # what a task returns to be called again, in a new transaction


@dataclass(frozen=True, eq=False)
class Step:
    stored_name: ClassVar[str]  # part of the stored format, whatever the class is called

    name: str
    _: KW_ONLY
    allow_start_if_complete: bool = False
    start_limit: int | None = None
    on: Mapping[str, Any] = field(default_factory=dict)  # by exit code pattern, what follows
    flows: Sequence["Flow"] = field(default=(), init=False, repr=False)  # the steps inside this one

    def __post_init__(self) -> None:
        check_name("step", self.name)
        if self.start_limit is not None and self.start_limit < 1:
            raise InvalidJobDefinition(f"Step {self.name}: give a start_limit of 1 or more, or none.")
        if not isinstance(self.on, Mapping) or not all(isinstance(pattern, str) for pattern in self.on):
            raise InvalidJobDefinition(f"Step {self.name}: make `on` a dict whose keys are exit codes, as text.")

    @property
    def kind(self) -> str:
        """Stored with each checkpoint, which means nothing to a step of another kind."""
        return self.stored_name

    @property
    def options(self) -> Mapping[str, forms.Field]:
        """The options that a job accepts because it has this step."""
        return {}

    @property
    def has_own_code(self) -> bool:
        """Whether its transactions run any code of the job's, or of its models'."""
        return True

    @property
    def databases(self) -> list[str]:
        """The databases in which its work is a transaction. The one with the checkpoint comes first."""
        return [DEFAULT_DB_ALIAS]

    @property
    def other_databases(self) -> list[str]:
        """Those of `databases` that do not have the checkpoint."""
        return self.databases[1:]

    @property
    def child_jobs(self) -> Sequence["Job"]:
        return ()

    @property
    def forwarded_paths(self) -> Mapping[str, type[forms.Field]]:
        return {}

    def forwarding(self, name: str) -> str | None:
        """The name under which the parent has the child's parameter, where that can be told."""
        return None

    def _require_retry(self, retry: Any) -> None:
        if not isinstance(retry, Retry | None):
            raise InvalidJobDefinition(f"Step {self.name}: write retry=Retry(SomeError, tries=3).")

    def require_plain_function(self, role: str, function: Any) -> None:
        # Calling a generator or async function does none of its work, yet looks like success.
        lazy = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
        if not callable(function) or any(test(function) for test in lazy):
            raise InvalidJobDefinition(f"Step {self.name}: make the {role} a function without yield or async.")


@dataclass(frozen=True, eq=False)
class TaskStep(Step):
    """Calls `task(run)` in one transaction, and again for as long as it returns AGAIN."""

    stored_name = "TaskStep"

    task: Callable[["Run"], Any]
    _: KW_ONLY
    retry: Retry | None = None
    replay_safe: bool = False  # a promise that its writes to another database do no harm if they are repeated

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_plain_function("task", self.task)
        self._require_retry(self.retry)


@dataclass(frozen=True, eq=False)
class Decision(Step):
    """Takes the transition that matches the text returned by `decide(run)`."""

    stored_name = "Decision"

    decide: Callable[["Run"], str]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_plain_function("decider", self.decide)
        if all(map(is_for_failure, self.on)):
            raise InvalidJobDefinition(f"Step {self.name}: say where each answer leads, with on={{...}}.")
