"""The Celery side of the queue."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.sharedctypes import RawValue
from typing import Any

from django.db import connections

from batchadmin.engine import queue
from batchadmin.engine.interruption import Interruption, stop_signals
from batchadmin.engine.partitions.worker import PartitionWorker
from batchadmin.engine.worker import Worker, take_execution
from batchadmin.errors import Refusal

logger = logging.getLogger("batchadmin")


def serve(concurrency: int | None) -> None:
    app = queue.celery_app()
    from celery.signals import worker_shutting_down

    is_leaving = RawValue("b", False)  # shared with the pool, whose processes a signal to this one does not reach

    class UntilShutdown(Interruption):
        is_unattended = True

        def is_set(self) -> bool:
            return super().is_set() or bool(is_leaving.value)

    @contextmanager
    def working() -> Iterator[Interruption]:
        try:
            with stop_signals(UntilShutdown()) as interrupted:
                yield interrupted
        except Refusal as refusal:
            logger.info("%s", refusal)
        finally:
            connections.close_all()

    @worker_shutting_down.connect(weak=False)
    def leave(**kwargs: Any) -> None:
        is_leaving.value = True

    @app.task(name=queue.RUN_EXECUTION, shared=False)
    def run_execution(execution_id: int) -> None:
        with working() as interrupted:
            take_execution(execution_id)
            Worker(execution_id, interrupted).run()

    @app.task(name=queue.RUN_PARTITION, shared=False)
    def run_partition(whole_id: int) -> None:
        with working() as interrupted:
            PartitionWorker(whole_id, interrupted).run_one()

    slots = [f"--concurrency={concurrency}"] if concurrency else []
    app.worker_main(["worker", "--loglevel=INFO", "--without-mingle", "--without-gossip", *slots])
