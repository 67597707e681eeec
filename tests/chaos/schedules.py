"""Two schedulers catch up the slots of two jobs after an outage, while they and their workers are killed."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from unittest.mock import patch

import psutil
from django.db.models import Q
from django.test import override_settings

from batchadmin.models import InstanceSummary, Lease, ScheduleState, Slot
from batchadmin.repository.instances import RESUME_LIMIT
from tests.chaos.batch import DAYS, file_of, not_serial, numbers_of, serial
from tests.chaos.database import CONNECTION_ENDED, check_all_is_closed
from tests.chaos.part import KILL, Part
from tests.chaos.workers import PATIENCE, FatalCommit
from tests.sandbox.models import Entry

JOBS = [serial.name, not_serial.name]
SCHEDULERS = 2
LAST_SEEN = datetime(2020, 6, 1, tzinfo=UTC)  # by a scheduler
MOST_FAULTS_IN_A_ROUND = 20


def lease_for_new_processes():
    """A scheduler's worker is a new Python process, which must take its execution within one lease."""
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "django", "batch", "jobs"], stdout=subprocess.DEVNULL, check=True)
    return 1 + 2 * (time.monotonic() - began)


class Schedules(Part):
    def run_rounds(self):
        for day in DAYS:
            file_of(day).write_text("number\n" + "".join(f"{number}\n" for number in numbers_of(serial.name, day)))
        self.groups = []  # each scheduler leads a process group, in which its workers stay
        lease = lease_for_new_processes()
        with (
            override_settings(BATCHADMIN_LEASE_SECONDS=lease),
            patch.dict(os.environ, BATCHADMIN_LEASE_SECONDS=str(lease)),
        ):
            try:
                self.play_round()
                while not self.has_enough_kills():
                    self.play_round()
            finally:
                self.kill_everything()

    def play_round(self):
        self.reset()
        for job in JOBS:
            ScheduleState.objects.create(job_name=job, started_at=LAST_SEEN, planned_until=LAST_SEEN)
        self.kill_a_lone_scheduler_at(Slot.objects.exists)  # it has planned, and launched nothing
        self.kill_a_lone_scheduler_at(InstanceSummary.objects.exists)  # it has launched, and started no worker
        self.schedulers = [self.start_scheduler() for _ in range(SCHEDULERS)]
        faults = {
            f"{KILL} of a scheduler": self.kill_a_scheduler,
            f"{KILL} of a scheduler and its workers": partial(self.kill_a_scheduler, with_workers=True),
            f"{KILL} of a scheduler's worker": self.kill_a_worker,
            "SIGTERM of a scheduler": self.terminate_a_scheduler,
        }
        turns = self.chance.sample(list(faults), len(faults)) + self.chance.choices(
            list(faults), k=MOST_FAULTS_IN_A_ROUND
        )
        for number, name in enumerate(turns):
            self.wait_for_a_moment()
            if self.is_complete() or (number >= len(faults) and self.has_enough_kills()):
                break
            self.note(name)
            self.faults[name] += faults[name]()
        while not self.is_complete():
            self.wait_for_progress()
        self.kill_everything()
        self.check_result()

    def start_scheduler(self, **conditions):
        scheduler = self.start(
            "batch", "scheduler", "--interval=0.3", "--concurrency=2", has_own_group=True, **conditions
        )
        self.groups.append(scheduler.pid)
        return scheduler

    def workers_in(self, groups):
        found = []
        for process in psutil.process_iter():
            with suppress(ProcessLookupError, psutil.Error):
                is_in_group = os.getpgid(process.pid) in groups and process.pid not in groups
                # The id of a group that has ended can be given to another.
                if is_in_group and process.environ().get("BATCHADMIN_HOME") == str(self.home):
                    found.append(process)
        return found

    def kill_everything(self):
        for process in self.processes:
            process.kill()
        self.kill_workers(self.groups)
        self.groups.clear()

    def kill_workers(self, groups):
        for worker in self.workers_in(groups):
            with suppress(psutil.NoSuchProcess):
                worker.kill()

    # Waiting

    def is_complete(self):
        return InstanceSummary.objects.filter(job_name__in=JOBS, status="COMPLETED").count() >= len(JOBS) * len(DAYS)

    def wait_for_a_moment(self):
        """Most of a slot's time goes on starting its worker, so most faults wait for a chunk."""
        if self.chance.random() < 0.7:
            self.wait_for_progress()
            time.sleep(self.chance.uniform(0, 0.05))
        else:
            time.sleep(self.chance.uniform(0, 0.6))

    def wait_for_progress(self):
        deadline = time.monotonic() + PATIENCE
        entries = Entry.objects.count()
        while Entry.objects.count() == entries and not self.is_complete():
            assert time.monotonic() < deadline, "the slots are stuck"
            assert all(each.wait(0) is None for each in self.schedulers), "a scheduler ended by itself"
            self.restart_what_schedulers_gave_up()
            time.sleep(0.04)
        self.check_so_far()

    def restart_what_schedulers_gave_up(self):
        """It is all that the operator does. Any other run that stays unfinished shows as stuck."""
        resumed_too_often = Q(resumes__gte=RESUME_LIMIT)
        taken_for_lost = Q(last_execution__failure__error_type=CONNECTION_ENDED)
        unfinished = InstanceSummary.objects.filter(status__in=["FAILED", "STOPPED"])
        for instance in unfinished.filter(resumed_too_often | taken_for_lost):
            self.note(f"the operator restarts instance {instance.pk}")
            self.start("batch", "restart", instance.pk).finish()
            self.events["slots that an operator restarted"] += 1

    # Each fault returns whether it struck.

    def kill_a_lone_scheduler_at(self, is_due):
        scheduler = self.start_scheduler(fatal_commit=FatalCommit(is_due, goes_through=True))
        assert scheduler.finish() == -signal.SIGKILL, f"a scheduler exited with {scheduler.code}"
        self.faults[f"{KILL} of a scheduler"] += 1

    def replace_a_scheduler(self):
        """Returns the one that is to go."""
        old = self.schedulers.pop(self.chance.randrange(SCHEDULERS))
        self.schedulers.append(self.start_scheduler())
        return old

    def kill_a_scheduler(self, with_workers=False):
        scheduler = self.replace_a_scheduler()
        assert scheduler.kill(), f"a scheduler exited with {scheduler.code}"
        if with_workers:
            self.kill_workers([scheduler.pid])
        return True

    def terminate_a_scheduler(self):
        scheduler = self.replace_a_scheduler()
        scheduler.signal(signal.SIGTERM)
        assert scheduler.finish() in (0, -signal.SIGTERM), f"SIGTERM made a scheduler exit with {scheduler.code}"
        return scheduler.code == 0

    def kill_a_worker(self):
        at_work = set(Lease.objects.values_list("pid", flat=True))
        workers = [each for each in self.workers_in(self.groups) if each.pid in at_work]
        with suppress(psutil.NoSuchProcess):
            if workers:
                self.chance.choice(workers).kill()
                return True
        return False

    # Checks

    def check_so_far(self):
        """Ids rise as rows are written, so they show the order. It returns whether all the rows are there."""
        written = list(Entry.objects.order_by("pk").values_list("number", flat=True))
        expected_in_all = 0
        for job in JOBS:
            expected = [number for day in DAYS for number in numbers_of(job, day)]
            found = [number for number in written if number in expected]
            assert found == expected[: len(found)], f"{job} wrote its slots twice or out of order: {found}"
            expected_in_all += len(expected)
        return len(written) == expected_in_all

    def check_result(self):
        assert self.check_so_far(), "a slot's rows were lost"
        for job in JOBS:
            instances = InstanceSummary.objects.filter(job_name=job).order_by("pk").values_list("slot", "status")
            assert list(instances) == [(str(day), "COMPLETED") for day in DAYS], f"{job} has {list(instances)}"
            assert not Slot.objects.filter(job_name=job, state__in=Slot.OPEN).exists(), "a slot is left open"
        check_all_is_closed()
        self.events["slots that ran once and in order"] += len(JOBS) * len(DAYS)
