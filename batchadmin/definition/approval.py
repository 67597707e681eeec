from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from batchadmin.definition.steps import Step

if TYPE_CHECKING:
    from batchadmin.engine.steps.run import Run


@dataclass(frozen=True, eq=False)
class Approval(Step):
    """Stops the run until someone other than the person who launched it has approved.

    With `when`, it does so only if `when(run)` is True. `show(run)` gives more figures for the approver, by label.
    """

    stored_name = "Approval"

    _: KW_ONLY
    when: Callable[["Run"], bool] | None = None
    show: Callable[["Run"], Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.when is not None:
            self.require_plain_function("condition", self.when)
        if self.show is not None:
            self.require_plain_function("function that gives its figures", self.show)
