"""Exports in a process that is held before or after one call: TARGET before|after NAME COUNT.

There it prints "held", and waits for a line of input. It has no heartbeat, like a worker that is frozen.
"""

import pkgutil
import sys
from contextlib import nullcontext

import django

NUMBERS = list(range(1, 8))
CLEAN = b"n\r\n" + b"".join(b"%d\r\n" % number for number in NUMBERS)


def export_job():
    """Its processor has a side effect, and its reader gives only what that has left, so nothing can be read again."""
    from batchadmin import ChunkStep, CsvWriter, Job, TargetField
    from tests.support import entries, write_entries

    def not_yet_exported(run, cursor):
        for number in sorted(set(NUMBERS) - set(entries())):
            yield {"n": number}, number

    def mark(item, run):
        write_entries([item["n"]], run)
        return item

    step = ChunkStep("write", reader=not_yet_exported, processor=mark, writer=CsvWriter(["n"]), chunk_size=3)
    return Job("export_once", options={"target": TargetField()}, steps=[step])


def hold_at(when, name, count):
    owner_name, _, attribute = name.rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    real = getattr(owner, attribute)
    calls = []

    def hold(now):
        if now == when and len(calls) == count:
            print("held", flush=True)
            sys.stdin.readline()

    def call(*arguments, **options):
        calls.append(name)
        hold("before")
        result = real(*arguments, **options)
        hold("after")
        return result

    setattr(owner, attribute, call)


if __name__ == "__main__":
    django.setup()
    from batchadmin import launch
    from batchadmin.engine.leases.ownership import Ownership

    target, when, name, count = sys.argv[1:]
    Ownership.heartbeat = lambda self: nullcontext()
    hold_at(when, name, int(count))
    launch(export_job(), target=target)
