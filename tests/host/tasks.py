import os
from pathlib import Path

from celery import Celery, shared_task, signals

app = Celery("host", broker=os.environ["HOST_BROKER_URL"])


@shared_task(name="send_receipt", ignore_result=True)
def send_receipt(place):
    """No test runs it: they look at where it is queued."""


@signals.worker_ready.connect
@signals.task_prerun.connect
def note_signal(signal, **details):
    Path(os.environ["HOST_SIGNALS"], signal.name).touch()
