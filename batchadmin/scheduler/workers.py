"""Where the scheduler's executions run: in Celery's workers if there is a broker, or else in its own processes."""

import threading

from django.db import connections

from batchadmin import conf
from batchadmin.engine.dispatch import processes
from batchadmin.engine.dispatch.children import Children


class Workers:
    def __init__(self, limit: int, verbosity: int) -> None:
        self._limit = limit
        self._children = Children(f"--verbosity={verbosity}", output=processes.STANDARD_ERROR)
        self._watchers: list[threading.Thread] = []
        self.started = 0  # it counts only its own processes

    @property
    def ended(self) -> int:
        self._watchers = [each for each in self._watchers if each.is_alive()]
        return self.started - len(self._watchers)

    @property
    def has_room(self) -> bool:
        return self.started - self.ended < self._limit

    def start(self, execution_id: int) -> None:
        if conf.broker_url():
            processes.start_worker(execution_id)
            return
        watcher = threading.Thread(target=self._run, args=[execution_id], name="batchadmin-run")
        watcher.start()
        self._watchers.append(watcher)
        self.started += 1

    def _run(self, execution_id: int) -> None:
        cause = self._children.run_execution(execution_id)
        try:
            processes.fail_if_waiting(execution_id, cause)
        finally:
            connections.close_all()

    def shut_down(self) -> None:
        """Each run stops after its current chunk, and the next scheduler resumes it."""
        self._children.shut_down()
        for watcher in self._watchers:
            watcher.join()
