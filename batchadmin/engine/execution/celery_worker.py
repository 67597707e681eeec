"""The Celery side of the queue. A task only starts a `batchworker` process and waits for its run.

So a job never runs inside Celery, which would change its current app, its logging and its right to have children.
"""

import logging
import sys
from typing import Any

from django.db import connections

from batchadmin.engine.dispatch import processes, queue
from batchadmin.engine.dispatch.children import Children
from batchadmin.processes import refuse_unless_unix
from batchadmin.repository import leases

logger = logging.getLogger("batchadmin")


def serve(concurrency: int | None) -> None:
    refuse_unless_unix()
    app = queue.celery_app()
    from celery import signals
    from celery.exceptions import Reject

    # Celery's signals are shared by all apps, but the project's receivers are meant for the project's workers.
    for signal in vars(signals).values():
        if isinstance(signal, type(signals.worker_ready)):
            signal.receivers.clear()
    children = Children()
    signals.worker_shutting_down.connect(children.shut_down, weak=False)
    signals.task_postrun.connect(_close_connections)

    @app.task(name=queue.RUN_EXECUTION, shared=False)
    def run_execution(execution_id: int) -> None:
        if not processes.is_waiting(execution_id):
            logger.info("Execution %s is not waiting for a worker.", execution_id)
            return
        connections.close_all()  # the run may take hours
        cause = children.run_execution(execution_id)
        if not children.is_shutting_down:
            processes.fail_if_waiting(execution_id, cause)
        elif processes.is_waiting(execution_id):
            raise Reject("The worker was shut down before the run began.", requeue=True)

    @app.task(name=queue.RUN_PARTITION, shared=False)
    def run_partition(whole_id: int) -> None:
        if any(holder.process is None for holder in leases.of_partitions(whole_id)):
            connections.close_all()
            children.run("--partitions-of", str(whole_id))

    # Not through Celery's command line, which also takes its options from the project's CELERY_* variables.
    worker = app.Worker(
        pool_cls="threads", concurrency=concurrency, loglevel="INFO", without_mingle=True, without_gossip=True
    )
    worker.start()
    sys.exit(worker.exitcode)


def _close_connections(**signal_details: Any) -> None:
    connections.close_all()
