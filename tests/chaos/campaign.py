"""Rounds of one job each: faults until it completes, then a comparison. Only the product's commands ever mend it."""

import itertools
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import psutil
from django.conf import settings
from django.db import OperationalError, connections, transaction

from batchadmin import typed_json
from batchadmin.models import (
    Action,
    Amendment,
    Checkpoint,
    InstanceSummary,
    JobExecution,
    PartitionLease,
    StepExecution,
)
from batchadmin.repository import steps
from tests.chaos import scenarios
from tests.chaos.database import RUNNING, check_all_is_closed, empty_tables
from tests.chaos.servers import Wire
from tests.chaos.workers import FINISHED, Process

STILL_RUNNING = 6
MOST_FAULTS_IN_A_ROUND = 40
KILLS_PER_OTHER_FAULT = 20


class Campaign:
    def __init__(self, home, options, server, wire):
        self.home, self.options, self.server, self.wire = home, options, server, wire
        self.chance, self.tally, self.processes = random.Random(options.seed), Counter(), []
        self.out, self.log = home / "out", home / "round.log"
        self.lease = settings.BATCHADMIN_LEASE_SECONDS

    def run(self):
        self.out.mkdir()
        # Where mounting is allowed, the disk really fills. Elsewhere a limit on file size fails the same writes.
        mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "batchadmin-chaos", self.out]
        self.has_small_disk = os.geteuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0
        try:
            self.run_rounds(scenarios.scenarios(self.home, self.out / "export.csv"))
        except BaseException:
            print(self.log.read_text(errors="replace")[-6000:], file=sys.stderr)
            raise
        finally:
            for process in self.processes:
                process.signal(signal.SIGKILL)
            if self.has_small_disk:
                subprocess.run(["umount", "--lazy", self.out], check=True)
        return self.tally

    def run_rounds(self, all_scenarios):
        clean = {}
        for self.scenario in all_scenarios:
            self.reset()
            began = time.monotonic()
            assert self.launch().finish() == 0, f"the clean run of {self.scenario.name} failed"
            clean[self.scenario.name] = time.monotonic() - began, scenarios.outcome(self.out)
        assert clean["plain"][1]["entries"] == scenarios.PLAIN_ENTRIES, "a clean run is wrong"
        if self.options.break_checkpoint:
            save_cursors_apart_from_their_chunks()

        self.scenario = all_scenarios[0]
        self.outlast_the_lease()
        disk = "full disk" if self.has_small_disk else "file size limit"
        self.other_faults = {
            "SIGSTOP past the lease, then a takeover": self.freeze,
            "race of launch, stop, abandon, recover": self.race,
            "SIGTERM": self.terminate,
            "kill -9 of a partition's process": partial(self.strike_a_partition, signal.SIGKILL),
            "SIGSTOP of a partition's process": partial(self.strike_a_partition, signal.SIGSTOP),
            f"{disk} under an export": self.fill_the_disk,
        }
        if self.server:
            self.other_faults |= {
                "connection cut at any message": partial(self.cut, Wire.ANYWHERE, 150),
                "connection cut before COMMIT arrives": partial(self.cut, Wire.BEFORE_COMMIT, 12),
                "connection cut after COMMIT arrives": partial(self.cut, Wire.AFTER_COMMIT, 12),
                "PostgreSQL crash and restart": self.restart_the_server,
            }
        for number, self.scenario in enumerate(itertools.cycle(all_scenarios)):
            if self.has_enough_kills() and number >= len(all_scenarios):
                if not self.owed():
                    break
                if not self.owed_here():
                    continue
            self.seconds, expected = clean[self.scenario.name]
            self.play_round(expected)

    def owed(self):
        """The other faults that have not yet struck once for every KILLS_PER_OTHER_FAULT kills."""
        return [name for name in self.other_faults if self.tally[name] * KILLS_PER_OTHER_FAULT < self.options.kills]

    def owed_here(self):
        has_export = any(argument.startswith("target=") for argument in self.scenario.command)
        lacks = ["partition"] * (self.scenario.name != "partitioned") + ["export"] * (not has_export)
        return [name for name in self.owed() if not any(word in name for word in lacks)]

    def has_enough_kills(self):
        return self.tally["kill -9"] >= self.options.kills

    def play_round(self, expected):
        self.reset()
        for _ in range(MOST_FAULTS_IN_A_ROUND):
            owed, share = self.owed_here(), 0.9 if self.has_enough_kills() else 0.4
            name = self.chance.choice(owed) if owed and self.chance.random() < share else "kill -9"
            self.note(name)
            has_struck = self.other_faults.get(name, self.kill)()
            self.tally[name] += has_struck
            if self.status() in ("COMPLETED", "ABANDONED"):
                break
        if self.status() == "ABANDONED":
            self.check_abandoned()
        else:
            self.until_finished()
            found = scenarios.outcome(self.out)
            different = [part for part in expected if found[part] != expected[part]]
            assert not different, f"{self.scenario.name}: the {' and '.join(different)} differ from a clean run's"
            self.tally["rounds equal to a clean run"] += 1
        check_all_is_closed()

    def reset(self):
        self.processes.clear()
        self.log.write_text("")
        empty_tables()
        for path in self.out.iterdir():
            path.unlink()
        if self.scenario.before:
            assert self.start(*self.scenario.before).finish() == 0

    def note(self, text):
        with self.log.open("a") as log:
            log.write(f"--- {self.scenario.name}: {text}\n")

    def start(self, *arguments, **limits):
        self.processes.append(Process(self.log, *arguments, **limits))
        return self.processes[-1]

    def launch(self, *parameters, **limits):
        return self.start(*self.scenario.command, *parameters, **limits)

    def instance(self):
        manifest_id = self.scenario.command[2].partition("=")[2]
        return InstanceSummary.objects.filter(job_name=self.scenario.job, label=manifest_id).first()

    def status(self):
        return (instance := self.instance()) and instance.status

    def a_moment(self):
        """Often an early one, when the process is launching, pinning or recovering."""
        return self.chance.uniform(0, self.chance.choice([0.04, self.seconds / 3, self.seconds / 3]))

    def until_finished(self):
        deadline = time.monotonic() + 30
        while (code := self.launch().finish()) not in FINISHED:
            assert code == STILL_RUNNING and time.monotonic() < deadline, f"an undisturbed launch exited with {code}"
            time.sleep(0.1)

    # Each fault returns whether it struck a run that was under way.

    def kill(self):
        executions, instance = JobExecution.objects.count(), self.instance()
        has_lost_worker = instance is not None and instance.status in RUNNING
        worker = self.launch()
        if self.chance.random() < 0.75:
            while worker.wait(0.004) is None and JobExecution.objects.count() == executions:
                pass
            worker.wait(self.a_moment() / 2)
        else:
            worker.wait(self.chance.uniform(0, 0.08))
        if was_running := worker.kill():
            before = "before recovery ended" if has_lost_worker and self.status() in RUNNING else "in launch or pinning"
            self.tally[f"kill -9 {before if JobExecution.objects.count() == executions else 'in an execution'}"] += 1
        return was_running

    def terminate(self):
        (worker := self.launch()).wait(self.a_moment())
        worker.signal(signal.SIGTERM)
        assert worker.finish() in (*FINISHED, 5, STILL_RUNNING, -signal.SIGTERM), "SIGTERM failed a run"
        assert worker.code != 5 or self.status() == "STOPPED", "SIGTERM did not leave the run stopped"
        return worker.code == 5

    def freeze(self):
        (frozen := self.launch()).wait(0.03 + self.a_moment())
        frozen.signal(signal.SIGSTOP)
        if frozen.wait(self.lease * 1.2) is not None:
            return False
        successor = self.launch()
        # Not for ever: frozen before it had a lease, a process holds SQLite's lock where no recovery can see it.
        successor.wait(self.chance.choice([self.seconds / 2, 3 + self.seconds]))
        frozen.signal(signal.SIGCONT)
        successor.finish()
        return frozen.finish() in (1, -signal.SIGKILL)

    def strike_a_partition(self, number):
        worker = self.launch()
        others = PartitionLease.objects.exclude(pid=None).exclude(pid=worker.pid).values_list("pid", flat=True)
        while worker.wait(0.02) is None:
            if victims := [each for each in psutil.Process(worker.pid).children() if each.pid in others.all()]:
                time.sleep(self.chance.uniform(0, 0.3))
                with suppress(psutil.NoSuchProcess):
                    self.chance.choice(victims).send_signal(number)
                break
        return worker.finish() == 1

    def race(self):
        (first := self.launch()).wait(self.a_moment())
        instance = self.instance()
        commands = [self.scenario.command, self.scenario.command, ["batch", "recover"]]
        if instance:
            commands.append(["batch", "stop", instance.pk])
            commands += [["batch", "abandon", instance.pk, "--reason", "a race"]] * (self.chance.random() < 0.4)
        was_running = first.wait(0) is None
        if self.chance.random() < 0.5:
            first.kill()
        for racer in [first, *(self.start(*each) for each in self.chance.sample(commands, len(commands)))]:
            racer.finish()
        return was_running

    def check_abandoned(self):
        """What was committed stays and is counted, and nothing runs again."""
        before = scenarios.outcome(self.out)
        assert self.launch().finish() == 4 and scenarios.outcome(self.out) == before
        self.start("batch", "recover").finish()
        loads = StepExecution.objects.filter(step_name__in=["load", "down"])
        counted = sum(loads.values_list("write_count", flat=True)) - Amendment.objects.filter(kind="removed").count()
        totals = StepExecution.objects.filter(step_name="total", status="COMPLETED").count()
        assert sum(len(before[part]) for part in ("entries", "receipts", "payments")) == counted + totals, (
            "rows are uncounted"
        )
        self.tally["rounds ended by abandon"] += 1

    def fill_the_disk(self):
        room = self.chance.randrange(1, 150_000)
        if not self.has_small_disk:
            return self.launch(largest_file=room).finish() not in FINISHED
        disk = os.statvfs(self.out)
        (filler := self.out / "filler").write_bytes(bytes(max(disk.f_bavail * disk.f_frsize - room, 0)))
        code = self.launch().finish()
        filler.unlink()
        return code not in FINISHED

    def cut(self, where, within):
        self.wire.cut_at(where, self.chance.randrange(1, within))
        self.launch().finish()
        return self.wire.disarm()

    def restart_the_server(self):
        (worker := self.launch()).wait(0.03 + self.a_moment())
        self.server.crash()
        self.server.start()
        worker.finish()
        for _ in range(100):  # PgBouncer takes a moment to notice
            try:
                connections.close_all()
                self.instance()
                break
            except OperationalError:
                time.sleep(0.1)
        return worker.code not in FINISHED

    def outlast_the_lease(self):
        self.reset()
        worker = self.launch(f"first_chunk_seconds={self.lease * 3}")
        while worker.wait(self.lease / 2) is None:
            self.start("batch", "recover").finish()
        assert worker.code == 0 and not Action.objects.filter(name="recover").exists(), (
            "a healthy worker lost its claim"
        )
        self.tally["chunk of three leases that kept its claim"] += 1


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
