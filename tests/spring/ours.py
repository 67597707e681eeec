"""Plays a scenario on batchadmin, and records the same events as `peer.Scenario` does on Spring Batch."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from django import forms
from django.db import connection

import batchadmin
from batchadmin import (
    ChunkStep,
    Decision,
    End,
    Fail,
    FlowStep,
    GiveUp,
    Job,
    JobStep,
    Retry,
    Split,
    Stop,
    TaskStep,
    operations,
)
from batchadmin.models import JobInstance
from tests.spring.language import COMPLETED, RAISE, RETRYABLE, SKIPPABLE
from tests.spring.transcript import ROWS_QUERY
from tests.support import TESTER, entries, write_entries


class Skippable(Exception):
    pass


class Retryable(Exception):
    pass


ERRORS = {RAISE: RuntimeError, SKIPPABLE: Skippable, RETRYABLE: Retryable}


class Player:
    def __init__(self, name):
        self.name, self.events, self.calls, self.options = name, [], Counter(), {}

    def play(self, scenario):
        self.define(scenario.job)
        for action in scenario.actions:
            self.perform(action)
            with connection.cursor() as cursor:
                cursor.execute(ROWS_QUERY.replace("?", "%s"), [self.name])
                names = [column.name for column in cursor.description]
                self.events.append({"rows": [dict(zip(names, row, strict=True)) for row in cursor]})
        return [*self.events, {"written": entries()}]

    def perform(self, action):
        job = f"{self.name}.{action['job']}"
        try:
            if action["verb"] == "launch":
                error = batchadmin.launch(job, **action["parameters"], **self.options).error
                self.events.append({"errors": [error.type] if error else []})
                return
            instance = JobInstance.objects.filter(job_name=job).latest("pk").pk
            if action["verb"] == "stop":
                operations.stop(instance, TESTER)
            else:
                operations.abandon(instance, "The scenario asks for it.", TESTER)
        except batchadmin.Refusal as refusal:
            self.events.append({"refused": type(refusal).__name__})

    def cause(self, effect):
        """An action is done in another thread, and so outside the step's transaction, as an operator would."""
        if isinstance(effect, str):
            raise ERRORS[effect]("The scenario asks for a failure.")
        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(self.perform, effect)
            thread.submit(lambda: connection.close())
            done.result()

    def define(self, job):
        return batchadmin.register(
            Job(
                f"{self.name}.{job['name']}",
                identity={name: forms.CharField() for name in job["identity"]},
                options={"note": forms.CharField(required=False)},
                restartable=job["restartable"],
                steps=self.steps(job["steps"]),
            )
        )

    def steps(self, steps):
        return [self.step(step) for step in steps]

    def step(self, step):
        name = step["name"]
        common = {
            "on": {pattern: self.route(pattern, **route) for pattern, route in step["on"].items()},
            "allow_start_if_complete": step["rerun"],
            "start_limit": step["start_limit"],
        }
        match step["kind"]:
            case "task":
                return TaskStep(name, partial(self.work, step), **common)
            case "decision":
                return Decision(name, lambda run: self.answer(step), **common)
            case "chunks":
                return ChunkStep(name, **self.chunks(step), **common)
            case "child":
                return JobStep(name, self.define(step["job"]), parameters=batchadmin.forward("day", "note"), **common)
            case "flow":
                return FlowStep(name, self.steps(step["steps"]), **common)
            case "split":
                return Split(name, [self.steps(branch) for branch in step["branches"]], **common)

    def route(self, pattern, steps, then, argument):
        if pattern == "FAILED" and then == "fail":
            return self.steps(steps)  # a handler, after which the job fails of itself
        ending = {"end": End, "fail": lambda _: Fail(), "stop": Stop, "jump": str}.get(then)
        target = self.steps(steps) + ([ending(argument)] if ending else [])
        return GiveUp(target) if pattern == "FAILED" else target

    def earlier_calls(self, *place):
        self.calls[place] += 1
        return self.calls[place] - 1

    def answer(self, step):
        answer = step["answers"][min(self.earlier_calls(step["name"]), len(step["answers"]) - 1)]
        if answer == RAISE or isinstance(answer, dict):
            self.cause(answer)
            return COMPLETED
        return answer

    def work(self, step, run):
        if step["shows"] == "note":
            self.events.append({"observed": f"{run.step} saw note={run.params['note'] or 'nothing'}"})
        elif step["shows"] == "contexts":
            own, shared = run.context.get("visits", 0), run.job_context.get("visits", 0)
            self.events.append({"observed": f"{run.step} saw step={own} job={shared}"})
            run.context["visits"], run.job_context["visits"] = own + 1, shared + 1
        if step["code_so_far"]:
            run.exit_code = step["code_so_far"]
        run.exit_code = self.answer(step)

    def chunks(self, step):
        def through(phase, number):
            for event in step["events"]:
                here = (event["phase"], event["number"]) == (phase, number)
                if here and self.earlier_calls(step["name"], phase, number) < event["times"]:
                    self.cause(event["effect"])
            return number

        def read(run, cursor):
            for number in range((cursor or 0) + 1, step["count"] + 1):
                try:
                    yield through("read", number), number
                except Skippable as error:
                    yield error, number

        def write(numbers, run):
            for number in numbers:
                write_entries([through("write", number)], run)

        if step["skip_limit"]:
            self.options["max_rejects"] = step["skip_limit"]
        return {
            "reader": read,
            "processor": lambda number, run: None if through("process", number) in step["filtered"] else number,
            "writer": write,
            "chunk_size": 5,
            "skip": Skippable if step["skip_limit"] else (),
            "retry": Retry(Retryable, tries=step["tries"], delay=0),
        }
