import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from batchadmin import db
from batchadmin.db import connecting
from batchadmin.definition.flow import Flow
from batchadmin.engine.steps.endings import Failed, Stopped
from batchadmin.storages import local_copies


def run_branches(flows: Sequence[Flow], run_flow: Callable[[Flow], str], interrupted: threading.Event) -> None:
    """Each branch gets a thread, and so a connection, of its own. The worst outcome is raised once all have ended."""

    copies = local_copies.held_here()

    def run_branch(flow: Flow) -> None:
        with connecting.in_own_thread(), local_copies.reusing(copies):
            run_flow(flow)

    errors: list[BaseException] = []
    if db.in_outer_transaction():  # other connections would see nothing of this one's work
        for flow in flows:
            try:
                run_flow(flow)
            except (Failed, Stopped) as error:
                errors.append(error)
    else:
        with ThreadPoolExecutor(len(flows), "batchadmin-branch") as threads:
            try:
                branches = [threads.submit(run_branch, flow) for flow in flows]
                wait(branches)
            except BaseException:  # Ctrl-C reaches only this thread
                interrupted.set()
                raise
        endings = [branch.exception() for branch in branches]
        errors += [ending for ending in endings if ending is not None]
    failures = [each for each in errors if isinstance(each, Failed)]
    stops = [each for each in errors if isinstance(each, Stopped)]
    for unexpected in errors:
        if not isinstance(unexpected, Failed | Stopped):
            raise unexpected
    if failures:
        # Giving the split up would also drop the work of a branch that only stopped.
        raise failures[0].passed_on(final=bool(stops) or any(failure.final for failure in failures))
    if stops:
        raise Stopped([pause for stop in stops for pause in stop.pauses])
