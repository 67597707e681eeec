"""Rounds of one job each: faults until it has ended, then a check. Only the product's commands ever mend it."""

import io
import itertools
import json
import signal
import time
from dataclasses import dataclass
from functools import partial

from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connections

from batchadmin.models import InstanceSummary, JobExecution
from tests.chaos.database import RUNNING, check_all_is_closed, wait_for_open_transactions
from tests.chaos.part import KILL, Part
from tests.chaos.servers import Wire
from tests.chaos.workers import FAILED, FINISHED, NEEDS_A_PERSON, PATIENCE, STILL_RUNNING, STOPPED, FatalCommit

MOST_FAULTS_IN_A_ROUND = 40
ENOUGH_FAULTS_IN_A_ROUND = 8  # once the part has had all that it was asked for
KILLS_PER_OTHER_FAULT = 20
KILL_AT_A_COMMIT = f"{KILL} just before or after a commit"


@dataclass(frozen=True)
class Scenario:
    name: str
    command: list[str]  # runjob, the job, its manifest's id, and the rest
    before: list[str] | None = None  # a command that runs first, undisturbed

    @property
    def job(self):
        return self.command[1]


class Rounds(Part):
    """A subclass gives the scenarios and the checks, and plays the people whom its jobs wait for."""

    waiting_codes = ()  # the exit codes of a run that waits for a person
    may_be_abandoned = True
    fewest_of_each_fault = 0  # in a short campaign. A part's own faults always strike at least once.
    commits_before_a_kill = 12  # at most

    def scenarios(self):
        raise NotImplementedError

    def own_faults(self):
        """By name, those that only this part has."""
        return {}

    def can_strike(self, fault):
        return True

    def aimed_kills(self):
        """The FatalCommits that begin a scenario's first round, so that the shortest campaign meets each of them."""
        return ()

    def next_command(self):
        return self.scenario.command

    def play_the_people(self):
        """After each fault, when no process is left."""

    def is_excused(self, code):
        """Whether a run that nothing has disturbed was right to end with this code, and may simply go on."""
        return False

    def check_so_far(self):
        """What must hold after each fault."""

    def check_result(self):
        raise NotImplementedError

    def run_rounds(self):
        self.lease = settings.BATCHADMIN_LEASE_SECONDS
        self.other_faults = self.common_faults() | self.own_faults()
        scenarios = self.scenarios()
        clean_seconds = {}
        for self.scenario in scenarios:
            self.reset()
            began = time.monotonic()
            self.until_ended()
            clean_seconds[self.scenario.name] = time.monotonic() - began
            self.check_result()
        for number, self.scenario in enumerate(itertools.cycle(scenarios)):
            is_first = number < len(scenarios)
            if self.has_enough_kills() and not is_first:
                if not self.owed():
                    break
                if not self.owed_here():
                    continue
            self.seconds = clean_seconds[self.scenario.name]
            self.play_round(is_first)

    def common_faults(self):
        faults = {
            "SIGSTOP past the lease, then a takeover": self.freeze,
            "race of launch, stop, abandon, recover": self.race,
            "SIGTERM": self.terminate,
        }
        if self.server:
            faults |= {
                "connection cut at any message": partial(self.cut, Wire.ANYWHERE, 150),
                "connection cut before COMMIT arrives": partial(self.cut, Wire.BEFORE_COMMIT, 12),
                "connection cut after COMMIT arrives": partial(self.cut, Wire.AFTER_COMMIT, 12),
                "PostgreSQL crash and restart": self.restart_the_server,
            }
        return faults

    def owed(self):
        """The other faults that have not yet struck once for every KILLS_PER_OTHER_FAULT kills."""
        share = self.options.kills // KILLS_PER_OTHER_FAULT
        fewest = dict.fromkeys(self.other_faults, self.fewest_of_each_fault) | dict.fromkeys(self.own_faults(), 1)
        return [name for name in self.other_faults if self.faults[name] < max(share, fewest[name])]

    def owed_here(self):
        return [name for name in self.owed() if self.can_strike(name)]

    def play_round(self, is_first):
        self.reset()
        if is_first:
            for fatal_commit in self.aimed_kills():
                has_struck = self.strike(KILL_AT_A_COMMIT, partial(self.kill_at, fatal_commit))
                self.require(has_struck, "a run never came to the commit that a kill was aimed at")
        for number in range(MOST_FAULTS_IN_A_ROUND):
            has_had_enough = number >= ENOUGH_FAULTS_IN_A_ROUND and self.has_enough_kills() and not self.owed_here()
            if has_had_enough or self.status() in ("COMPLETED", "ABANDONED"):
                break
            self.strike(*self.choose_a_fault())
        if self.status() == "ABANDONED":
            self.check_abandoned()
            self.events["rounds ended by abandon"] += 1
        else:
            self.until_ended()
            self.check_result()
            self.events["rounds with the right result"] += 1
        check_all_is_closed()

    def choose_a_fault(self):
        owed = self.owed_here()
        if owed and self.chance.random() < (0.9 if self.has_enough_kills() else 0.4):
            name = self.chance.choice(owed)
            return name, self.other_faults[name]
        if self.chance.random() < 0.4:
            fatal_commit = FatalCommit.at_random(self.chance, self.commits_before_a_kill)
            return KILL_AT_A_COMMIT, partial(self.kill_at, fatal_commit)
        return KILL, self.kill

    def strike(self, name, fault):
        self.note(f"{self.scenario.name}: {name}")
        has_struck = fault()
        self.faults[name] += has_struck
        self.follow_up()
        return has_struck

    def follow_up(self):
        wait_for_open_transactions()
        self.check_so_far()
        self.play_the_people()

    def reset(self):
        super().reset()
        if self.scenario.before:
            self.require(self.start(*self.scenario.before).finish() == 0, "the earlier load failed")

    def launch(self, *parameters, **conditions):
        return self.start(*self.next_command(), *parameters, **conditions)

    def instance(self):
        manifest_id = self.scenario.command[2].partition("=")[2]
        return InstanceSummary.objects.filter(job_name=self.scenario.job, label=manifest_id).first()

    def status(self):
        return (instance := self.instance()) and instance.status

    def a_moment(self):
        """Often an early one."""
        return self.chance.uniform(0, self.chance.choice([0.04, self.seconds / 3, self.seconds / 3]))

    def launch_until_at_work(self):
        """It returns the process at a random moment of its execution, unless that has ended or was refused."""
        executions = JobExecution.objects.count()
        worker = self.launch()
        while worker.wait(0.004) is None and JobExecution.objects.count() == executions:
            pass
        worker.wait(self.a_moment() / 2)
        return worker

    def launch_until_a_moment(self):
        if self.chance.random() < 0.75:
            return self.launch_until_at_work()
        worker = self.launch()
        worker.wait(self.chance.uniform(0, 0.08))  # it is launching, pinning or recovering
        return worker

    def until_ended(self):
        deadline = time.monotonic() + PATIENCE
        while (code := self.launch().finish()) not in FINISHED:
            may_go_on = code in (STILL_RUNNING, *self.waiting_codes) or self.is_excused(code)
            self.require(may_go_on and time.monotonic() < deadline, f"an undisturbed launch exited with {code}")
            self.follow_up()
            time.sleep(0.1)

    def unknown_outcomes(self):
        """As `batch show` lists them for an operator."""
        instance = self.instance()
        if instance is None:
            return []
        shown = io.StringIO()
        call_command("batch", "show", instance.pk, "--json", stdout=shown)
        return json.loads(shown.getvalue())["unknown_outcomes"]

    def settle(self, unknown, answer, *options):
        self.note(f"the operator answers {answer} for {unknown['key']}")
        command = ["batch", "settle", unknown["instance"], unknown["idempotency_key"], answer, *options]
        self.require(self.start(*command, "--reason", "The receiver says so.").finish() == 0, "an answer was refused")

    def check_abandoned(self):
        """Nothing runs again."""
        executions = JobExecution.objects.count()
        self.require(self.start(*self.scenario.command).finish() == NEEDS_A_PERSON, "an abandoned run was not refused")
        self.require(JobExecution.objects.count() == executions, "an abandoned instance ran again")
        self.start("batch", "recover").finish()
        self.check_so_far()

    def require(self, condition, problem):
        assert condition, f"{self.scenario.name}: {problem}"

    # Each fault returns whether it struck a run that was under way.

    def kill(self):
        executions, instance = JobExecution.objects.count(), self.instance()
        has_lost_worker = instance is not None and instance.status in RUNNING
        worker = self.launch_until_a_moment()
        if was_running := worker.kill():
            before = "before recovery ended" if has_lost_worker and self.status() in RUNNING else "in launch or pinning"
            self.events[f"kills {before if JobExecution.objects.count() == executions else 'in an execution'}"] += 1
        return was_running

    def kill_at(self, fatal_commit):
        return self.launch(fatal_commit=fatal_commit).finish() == -signal.SIGKILL

    def terminate(self):
        worker = self.launch_until_a_moment()
        was_running = worker.code is None
        worker.signal(signal.SIGTERM)
        code = worker.finish()
        expected = (*FINISHED, *self.waiting_codes, STOPPED, STILL_RUNNING, -signal.SIGTERM)
        self.require(code in expected or self.is_excused(code), f"SIGTERM made a run exit with {code}")
        self.require(code != STOPPED or self.status() == "STOPPED", "SIGTERM did not leave the run stopped")
        return was_running and code == STOPPED

    def freeze(self):
        frozen = self.launch_until_a_moment()
        frozen.signal(signal.SIGSTOP)
        if frozen.wait(self.lease * 1.2) is not None:
            return False
        successor = self.launch()
        # Not for ever: frozen before it had a lease, a process holds SQLite's lock where no recovery can see it.
        successor.wait(self.chance.choice([self.seconds / 2, 3 + self.seconds]))
        frozen.signal(signal.SIGCONT)
        successor.finish()
        return frozen.finish() in (FAILED, -signal.SIGKILL)

    def race(self):
        (first := self.launch()).wait(self.a_moment())
        instance = self.instance()
        commands = [self.next_command(), self.next_command(), ["batch", "recover"]]
        if instance:
            commands.append(["batch", "stop", instance.pk])
            if self.may_be_abandoned and self.chance.random() < 0.4:
                commands.append(["batch", "abandon", instance.pk, "--reason", "a race"])
        was_running = first.wait(0) is None
        if self.chance.random() < 0.5:
            first.kill()
        for racer in [first, *(self.start(*each) for each in self.chance.sample(commands, len(commands)))]:
            racer.finish()
        return was_running

    def cut(self, where, within):
        command = self.next_command()
        connections.close_all()  # the campaign's own messages pass through the wire too
        self.wire.cut_at(where, self.chance.randrange(1, within))
        self.start(*command).finish()
        return self.wire.disarm()

    def restart_the_server(self):
        worker = self.launch_until_at_work()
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
        return worker.code not in (*FINISHED, *self.waiting_codes)
