"""Only the default database commits with the checkpoint, so a restart or retry repeats a write to any other."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections

from batchadmin.definition.steps import ChunkStep, TaskStep
from batchadmin.errors import BatchError

_WRITES = re.compile(r"\s*(?:WITH\b.*)?\b(?:INSERT|(?<!FOR )UPDATE|DELETE|MERGE|TRUNCATE)\s", re.IGNORECASE | re.DOTALL)


@contextmanager
def refusing_writes_elsewhere(
    step: ChunkStep | TaskStep, is_allowed: Callable[[str], bool] = lambda alias: False
) -> Iterator[None]:
    """Unless the step is declared `replay_safe`."""

    def refuse_writes(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        alias = context["connection"].alias
        if not is_allowed(alias) and _WRITES.match(str(sql)):
            raise BatchError(
                f"Step {step.name} writes to the database {alias!r}, which cannot commit with the "
                "checkpoint, so the write may be repeated; make that harmless, and declare replay_safe=True."
            )
        return execute(sql, params, many, context)

    with ExitStack() as stack:
        for alias in () if step.replay_safe else set(connections) - {DEFAULT_DB_ALIAS}:
            stack.enter_context(connections[alias].execute_wrapper(refuse_writes))
        yield
