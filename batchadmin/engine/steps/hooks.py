"""Where batchadmin.testing steps into a run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from batchadmin.engine.steps.run import Run
from batchadmin.repository.steps import Progress

CommitHook = Callable[[Run, Progress | None], None]

commit_hooks: list[CommitHook] = []


@contextmanager
def before_each_commit(hook: CommitHook) -> Iterator[None]:
    """Calls `hook` when a step's work and checkpoint are written, so that an exception has to undo both."""
    commit_hooks.append(hook)
    try:
        yield
    finally:
        commit_hooks.remove(hook)
