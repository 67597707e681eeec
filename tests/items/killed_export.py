"""Exports a workbook in a process that kills itself just before or after one call: TARGET before|after NAME COUNT."""

import os
import pkgutil
import signal
import sys
from decimal import Decimal

import django

ITEMS = [{"number": number, "amount": Decimal(number) / 4, "text": "£é漢"} for number in range(7)]


def export_job():
    from batchadmin import ChunkStep, Job, TargetField, XlsxWriter, register
    from tests.support import reader_of

    step = ChunkStep("write", reader=reader_of(ITEMS), writer=XlsxWriter(list(ITEMS[0])), chunk_size=3)
    return register(Job("export_workbook", options={"target": TargetField()}, steps=[step]))


def die_at(when, name, count):
    owner_name, _, attribute = name.rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    real = getattr(owner, attribute)
    calls = []

    def call(*arguments, **options):
        calls.append(name)
        if len(calls) < count:
            return real(*arguments, **options)
        if when == "after":
            real(*arguments, **options)
        return os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, attribute, call)


if __name__ == "__main__":
    django.setup()
    from batchadmin import launch

    target, when, name, count = sys.argv[1:]
    die_at(when, name, int(count))
    launch(export_job(), target=target)
