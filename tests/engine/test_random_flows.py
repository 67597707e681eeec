"""Seeded random jobs with random faults, restarted to their end and checked against each attempt's plan."""

import itertools
import os
import random
import re
from collections import Counter

import pytest
from django.db import connection

from batchadmin import (
    AGAIN,
    ChunkStep,
    Decision,
    End,
    Fail,
    FlowStep,
    GiveUp,
    JobStep,
    Split,
    Stop,
    TaskStep,
    register,
)
from batchadmin.definition.registry import all_jobs
from batchadmin.engine.execution.worker import Worker
from batchadmin.engine.launch.restart_plan import Reach, preview
from batchadmin.engine.launch.restart_rules import Move
from batchadmin.engine.leases.stop_signals import Interruption
from batchadmin.engine.request import LaunchRequest
from batchadmin.models import InstanceSummary, StepExecution
from batchadmin.operations import admit_here
from tests.sandbox.models import Entry
from tests.support import TESTER, make_job, reader_of

pytestmark = pytest.mark.django_db(transaction=True)

RECORDS = 5


class RandomJob:
    """Step `sN` writes the entries N00 to N04, or N00 alone."""

    def __init__(self, seed):
        self.chance, self.numbers = random.Random(seed), itertools.count(1)
        self.steps, self.faults, self.faults_fired = {}, Counter(), 0
        self.may_be_left, self.long_steps, self.stops = set(), set(), set()
        self.job = register(make_job(*self.sequence(0, self.chance.randint(2, 5))))

    def sequence(self, depth, length=None, in_handler=False):
        steps = []
        for _ in range(length or self.chance.randint(1, 2)):
            steps.insert(0, self.step(depth, [step.name for step in steps], in_handler))
        return steps

    def branch(self, depth, later, in_handler):
        steps = self.sequence(depth + 1, in_handler=in_handler) if depth < 2 and self.chance.random() < 0.6 else []
        endings = [*later, *([] if in_handler else [End(), End("A"), Stop(), Stop(), *map(Stop, later), Fail()])]
        return steps + ([self.chance.choice(endings)] if endings and self.chance.random() < 0.5 else [])

    def step(self, depth, later, in_handler):
        chance, number = self.chance, next(self.numbers)
        name, code = f"s{number}", chance.choice(["COMPLETED", "A", "B"])
        kind = chance.choice(["task", "again", "chunk", "chunk", "decision"] + ["flow", "split", "job"] * (depth < 2))
        on = (
            {chance.choice("AB?"): self.branch(depth, later, in_handler)}
            if chance.random() < 0.5 and kind != "split"
            else {}
        )
        if depth < 2 and chance.random() < 0.3:
            give_up = chance.random() < 0.5
            on["FAILED"] = (
                GiveUp(self.branch(depth, later, in_handler)) if give_up else self.sequence(depth + 1, 1, True)
            )
        options = {"on": on, "start_limit": chance.choice([None] * 6 + [2, 3])}
        if kind != "job":
            options["allow_start_if_complete"] = chance.random() < 0.2
        if chance.random() < 0.4:
            self.faults[number * 100 + (chance.randrange(RECORDS) if kind in ("chunk", "again") else 0)] = (
                chance.randint(1, 2)
            )

        if chance.random() < 0.1:
            self.stops.add(number * 100)
        if kind in ("chunk", "again"):
            self.long_steps.add(name)
        if in_handler:
            self.may_be_left.add(name)
        fickle = random.Random(chance.random()) if chance.random() < 0.5 else None

        def write(numbers, run):
            Entry.objects.bulk_create(Entry(number=each) for each in numbers)
            run.exit_code = fickle.choice("AB") if fickle else code
            if self.stops.intersection(numbers):
                self.stops.difference_update(numbers)
                self.faults_fired += 1
                self.interrupted.set()
            for each in numbers:
                if self.faults[each]:
                    self.faults[each] -= 1
                    self.faults_fired += 1
                    raise RuntimeError("a passing fault")

        def one_more(run):
            done = run.context["done"] = run.context.get("done", 0) + 1
            write([number * 100 + done - 1], run)
            return AGAIN if done < RECORDS else None

        if kind == "decision":
            on["*"] = []
        self.steps[name] = {
            "task": lambda: TaskStep(name, lambda run: write([number * 100], run), **options),
            "again": lambda: TaskStep(name, one_more, **options),
            "chunk": lambda: ChunkStep(
                name,
                reader=reader_of(range(number * 100, number * 100 + RECORDS)),
                writer=write,
                chunk_size=2,
                **options,
            ),
            "decision": lambda: Decision(name, lambda run: write([number * 100], run) or run.exit_code, **options),
            "flow": lambda: FlowStep(name, self.sequence(depth + 1, None, in_handler), **options),
            "split": lambda: Split(name, [self.sequence(depth + 1, None, in_handler) for _ in range(2)], **options),
            "job": lambda: JobStep(name, make_job(*self.sequence(depth + 1, None, in_handler)), **options),
        }[kind]()
        return self.steps[name]


def check_attempt_against_its_plan(plans, rows, undisturbed):
    assert len(rows) == len({row.step_name for row in rows})
    ran = {row.step_name: row for row in rows}
    assert ran.keys() <= plans.keys()
    for name, plan in plans.items():
        row = ran.get(name)
        if plan.reached is Reach.NEVER or plan.action in (Move.SKIP, Move.BLOCKED):
            assert row is None, plan
        elif row is None:
            assert not (undisturbed and plan.reached is Reach.SURELY), plan
        else:
            assert row.checkpoint.resumed == (plan.action is Move.RESUME), plan
            assert row.checkpoint.position - row.read_count + 1 == (plan.resume_at or 1), plan
            assert StepExecution.objects.filter(step_name=name, pk__lt=row.pk).count() == plan.starts


def check_nothing_was_lost_or_doubled(random_job, completed):
    written = Counter(Entry.objects.values_list("number", flat=True))
    nodes = {node.step.name: node for job in all_jobs() for node in job.flow.walk()}
    for name, step in random_job.steps.items():
        rows = list(StepExecution.objects.filter(step_name=name).order_by("pk"))
        completions = [row for row in rows if row.status == "COMPLETED"]
        asked_again = isinstance(step, Decision) and all(
            nodes[name].after(row.exit_code) == Fail() for row in completions[:-1]
        )
        assert len(completions) <= 1 or step.allow_start_if_complete or asked_again, name
        assert len(rows) <= (step.start_limit or len(rows))
        times = [written[number] for number in written if f"s{number // 100}" == name]
        if rows and rows[-1].status == "COMPLETED" and not (step.flows or isinstance(step, JobStep)):
            assert set(times) == {len(completions)} and len(times) in (1, RECORDS), name
        assert max(times, default=0) <= len(completions) + 1
        size = RECORDS if name in random_job.long_steps else 1
        given_up = rows and rows[-1].job_execution.job_instance.summary.status == "ABANDONED"
        if completed and rows and rows[-1].status in ("FAILED", "STOPPED") and not given_up:
            assert name in random_job.may_be_left or (len(set(times)) <= 1 and len(times) in (0, size)), name


@pytest.mark.parametrize(
    "seed", range(int(os.environ.get("RANDOM_FLOWS", 60 if connection.vendor == "sqlite" else 15)))
)
@pytest.mark.cases_differ
def test_a_random_job_follows_its_plans_and_repeats_no_work(seed):
    random_job, last_row = RandomJob(seed), 0
    for _ in range(40):
        summary = InstanceSummary.objects.filter(job_name=random_job.job.name).first()
        plans = {plan.name: plan for plan in preview(random_job.job, summary, {})}
        faults_before = random_job.faults_fired

        random_job.interrupted = Interruption()
        result = Worker(admit_here(LaunchRequest.to_launch(random_job.job, {}), TESTER), random_job.interrupted).run()

        rows = list(StepExecution.objects.filter(pk__gt=last_row).order_by("pk"))
        check_attempt_against_its_plan(plans, rows, undisturbed=faults_before == random_job.faults_fired)
        check_nothing_was_lost_or_doubled(random_job, result.status == "COMPLETED")
        if result.status == "COMPLETED":
            return
        if result.status == "FAILED" and faults_before == random_job.faults_fired:
            assert re.search("FlowFailed|StartLimitExceeded", f"{result.error.type} {result.error.message}")
            return
        last_row = rows[-1].pk if rows else last_row
    pytest.fail("the job never came to an end")
