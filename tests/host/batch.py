from concurrent.futures import ProcessPoolExecutor

from celery import current_app

from batchadmin import ChunkStep, Job, Split, TaskStep, register
from tests.host.tasks import send_receipt
from tests.sandbox.models import Entry


def send(run):
    send_receipt.delay(run.step)


def send_by_name(run):
    current_app.send_task("send_receipt", [run.step], ignore_result=True)


def read_the_partition(run, cursor):
    if cursor is None:
        yield run.partition, 1


def send_each(places, run):
    for place in places:
        send_receipt.delay(place)


def use_processes(run):
    with ProcessPoolExecutor(1) as pool:
        Entry.objects.create(number=pool.submit(abs, -7).result())


steps = [
    TaskStep("task", send),
    TaskStep("by_name", send_by_name),
    Split("both", [TaskStep("left", send), TaskStep("right", send)]),
    ChunkStep("shares", reader=read_the_partition, writer=send_each, partitions=["north", "south"]),
]
send_receipts = register(Job("send_receipts", steps=steps))
in_processes = register(Job("in_processes", steps=[TaskStep("work", use_processes)]))
