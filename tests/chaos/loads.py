"""Loads of many kinds, each compared with a clean run of itself."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial

import psutil
from django.db import transaction

from batchadmin import typed_json
from batchadmin.models import Action, Amendment, Checkpoint, Failure, PartitionLease, StepExecution
from batchadmin.repository import steps
from tests.chaos import scenarios
from tests.chaos.database import CONNECTION_ENDED
from tests.chaos.rounds import Rounds
from tests.chaos.workers import FAILED, FINISHED, STOPPED, FatalCommit
from tests.sandbox.models import Entry

TRIES_AT_KEEPING_A_LEASE = 3


class Loads(Rounds):
    fewest_of_each_fault = 1

    def run_rounds(self):
        self.clean = {}
        self.out = self.home / "out"
        self.out.mkdir()
        # Where mounting is allowed, the disk really fills. Elsewhere a limit on file size fails the same writes.
        mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "batchadmin-chaos", self.out]
        self.has_small_disk = os.geteuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0
        try:
            super().run_rounds()
            self.outlast_the_lease()
        finally:
            if self.has_small_disk:
                subprocess.run(["umount", "--lazy", self.out], check=True)

    def scenarios(self):
        return scenarios.scenarios(self.home, self.out / "export.csv")

    def own_faults(self):
        disk = "full disk" if self.has_small_disk else "file size limit"
        return {
            "kill -9 of a partition's process": partial(self.strike_a_partition, signal.SIGKILL),
            "SIGSTOP of a partition's process": partial(self.strike_a_partition, signal.SIGSTOP),
            f"{disk} under an export": self.fill_the_disk,
        }

    def can_strike(self, fault):
        if "partition" in fault:
            return self.scenario.name == "partitioned"
        if "export" in fault:
            return any(argument.startswith("target=") for argument in self.scenario.command)
        return True

    def aimed_kills(self):
        if self.scenario.name == "plain":
            yield FatalCommit(Entry.objects.exists, goes_through=False)
            yield FatalCommit(Entry.objects.exists, goes_through=True)

    def reset(self):
        for path in self.out.iterdir():
            path.unlink()
        super().reset()

    def follow_up(self):
        """The next launch comes at once, while the last one's partitions and transactions may still be there."""

    def is_excused(self, code):
        """Partitions and their step watch each other's leases, and a busy machine can hold up a heartbeat."""
        if self.scenario.name != "partitioned" or code not in (FAILED, STOPPED):
            return False
        instance = self.instance()
        lost = Failure.objects.filter(execution=instance.last_execution_id, error_type=CONNECTION_ENDED)
        has_lost_a_lease = instance.interrupted or lost.exists()
        self.events["leases lost to a busy machine"] += has_lost_a_lease
        return has_lost_a_lease

    def check_result(self):
        """A scenario's first result is that of its clean run."""
        found = scenarios.outcome(self.out)
        expected = self.clean.setdefault(self.scenario.name, found)
        different = [part for part in expected if found[part] != expected[part]]
        self.require(not different, f"the {' and '.join(different)} differ from a clean run's")
        if self.scenario.name == "plain":
            self.require(found["entries"] == scenarios.PLAIN_ENTRIES, "a clean run is wrong")

    def check_abandoned(self):
        """What was committed stays, and is counted."""
        before = scenarios.outcome(self.out)
        super().check_abandoned()
        self.require(scenarios.outcome(self.out) == before, "an abandoned run's work has changed")
        loads = StepExecution.objects.filter(step_name__in=["load", "down"])
        counted = sum(loads.values_list("write_count", flat=True)) - Amendment.objects.filter(kind="removed").count()
        totals = StepExecution.objects.filter(step_name="total", status="COMPLETED").count()
        rows = sum(len(before[part]) for part in ("entries", "receipts", "payments"))
        self.require(rows == counted + totals, "rows are uncounted")

    def strike_a_partition(self, number):
        worker = self.launch()
        others = PartitionLease.objects.exclude(pid=None).exclude(pid=worker.pid).values_list("pid", flat=True)
        while worker.wait(0.02) is None:
            if victims := [each for each in psutil.Process(worker.pid).children() if each.pid in others.all()]:
                time.sleep(self.chance.uniform(0, 0.3))
                with suppress(psutil.NoSuchProcess):
                    self.chance.choice(victims).send_signal(number)
                break
        return worker.finish() == FAILED

    def fill_the_disk(self):
        room = self.chance.randrange(1, 150_000)
        if not self.has_small_disk:
            return self.launch(largest_file=room).finish() not in FINISHED
        disk = os.statvfs(self.out)
        (filler := self.out / "filler").write_bytes(bytes(max(disk.f_bavail * disk.f_frsize - room, 0)))
        code = self.launch().finish()
        filler.unlink()
        return code not in FINISHED

    def outlast_the_lease(self):
        """A busy machine can hold up one heartbeat. A heartbeat that does not work loses the lease in every try."""
        self.scenario = self.scenarios()[0]
        for _ in range(TRIES_AT_KEEPING_A_LEASE):
            self.reset()
            worker = self.launch(f"first_chunk_seconds={self.lease * 3}")
            while worker.wait(self.lease / 2) is None:
                self.start("batch", "recover").finish()
            if worker.code == 0 and not Action.objects.filter(name="recover").exists():
                self.events["chunk of three leases that kept its claim"] += 1
                return
            self.events["leases lost to a busy machine"] += 1
        raise AssertionError("a healthy worker lost its claim")


def save_cursors_apart_from_their_chunks():
    """The classic mistake, for --break-checkpoint."""
    save_progress = steps.save_progress

    def save_late(step_id, progress, exit_code):
        checkpoint = Checkpoint.objects.filter(pk=step_id)
        before = checkpoint.get().cursor
        save_progress(step_id, progress, exit_code)
        checkpoint.update(cursor=before)
        transaction.on_commit(lambda: checkpoint.update(cursor=typed_json.dumps(progress.cursor)))

    steps.save_progress = save_late
