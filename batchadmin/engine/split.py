import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from django.db import connections

from batchadmin.definition.flow import Flow
from batchadmin.engine.outcomes import Failed, Stopped


def run_branches(flows: Sequence[Flow], run_flow: Callable[[Flow], str], interrupted: threading.Event) -> None:
    """Each branch gets a thread, and so a connection, of its own. The worst outcome is raised once all have ended."""

    def run_branch(flow: Flow) -> None:
        try:
            run_flow(flow)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(flows), "batchadmin-branch") as threads:
        try:
            branches = [threads.submit(run_branch, flow) for flow in flows]
            wait(branches)
        except BaseException:  # Ctrl-C reaches only this thread
            interrupted.set()
            raise
    errors = [error for branch in branches if (error := branch.exception())]
    failures = [error for error in errors if isinstance(error, Failed)]
    stops = [error for error in errors if isinstance(error, Stopped)]
    for error in errors:
        if not isinstance(error, Failed | Stopped):
            raise error
    if failures:
        # Giving the split up would also drop the work of a branch that only stopped.
        raise Failed(failures[0].error, final=bool(stops) or any(failure.final for failure in failures))
    if stops:
        raise Stopped([pause for stop in stops for pause in stop.pauses])
