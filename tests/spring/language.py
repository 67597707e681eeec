"""Describes a job, and what is done to it, as plain data that both engines can play.

`ours.py` plays it on batchadmin, and `peer.Scenario` on Spring Batch.
"""

RAISE, SKIPPABLE, RETRYABLE = "raise", "skippable", "retryable"
COMPLETED = "COMPLETED"
ALWAYS = 1000


def job(*steps, name="job", identity=("day",), restartable=True):
    """Every job also takes `note`, which does not identify it."""
    return {"name": name, "steps": steps, "identity": identity, "restartable": restartable}


def _step(kind, name, *, on=None, rerun=False, start_limit=None, **details):
    return {"kind": kind, "name": name, "on": on or {}, "rerun": rerun, "start_limit": start_limit, **details}


def task(name, *answers, shows=None, code_so_far=None, **common):
    """Each call takes the next answer, and the last repeats: an exit code, RAISE, or an action to do meanwhile.

    It can show the "note" that it was given, or the visits counted in its "contexts", to which it then adds one.
    It sets `code_so_far` as its exit code before it answers.
    """
    return _step("task", name, answers=answers or [COMPLETED], shows=shows, code_so_far=code_so_far, **common)


def fails_once(name, **arguments):
    return task(name, RAISE, COMPLETED, **arguments)


def decision(name, *answers, on):
    return _step("decision", name, answers=answers, on=on)


def load(*events, count=12, filtered=(), skip_limit=0, tries=1, **common):
    """Writes the numbers from 1 to `count`, in chunks of five."""
    details = {"count": count, "events": events, "filtered": filtered, "skip_limit": skip_limit, "tries": tries}
    return _step("chunks", "load", **details, **common)


def at(phase, number, effect, times=1):
    """What happens the first `times` that a number is read, processed or written: an error, or an action."""
    return {"phase": phase, "number": number, "effect": effect, "times": times}


def bad(phase, number):
    return at(phase, number, SKIPPABLE, ALWAYS)


def child(*steps, **common):
    """Spring Batch hands the child what it does by default. batchadmin forwards `day` and `note`."""
    return _step("child", "call", job=job(*steps, name="child"), **common)


def flow(name, *steps, **common):
    return _step("flow", name, steps=steps, **common)


def split(name, *branches):
    return _step("split", name, branches=branches)


def route(*steps, then="next", argument=""):
    """Runs the steps, then goes on to the "next", or does "end" CODE, "fail", "stop" at STEP or "jump" to STEP."""
    return {"steps": steps, "then": then, "argument": argument}


def launch(job="job", **parameters):
    """`day=None` leaves the day out."""
    given = {name: value for name, value in ({"day": "monday"} | parameters).items() if value is not None}
    return {"verb": "launch", "job": job, "parameters": given}


def stop(job="job"):
    return {"verb": "stop", "job": job}


def abandon(job="job"):
    return {"verb": "abandon", "job": job}


ONCE, TWICE, THRICE = ([launch()] * times for times in (1, 2, 3))


class Differs:
    """Lines of a transcript on which the engines disagree. A version that is not named agrees with batchadmin."""

    def __init__(self, *reasons, ours, spring=None, five=None, six=None):
        self.reasons, self.lines = reasons, {"ours": _as_lines(ours)}
        for version, lines in ((5, five), (6, six)):
            self.lines[version] = _as_lines(next(each for each in (lines, spring, ours) if each is not None))
        assert reasons and not self.lines["ours"] == self.lines[5] == self.lines[6]


def _as_lines(lines):
    return [lines] if isinstance(lines, str) else lines


class Scenario:
    def __init__(self, job, actions, *transcript):
        self.job, self.actions, self.transcript = job, actions, transcript

    def expected(self, engine):
        parts = (part.lines[engine] if isinstance(part, Differs) else [part] for part in self.transcript)
        return [line for part in parts for line in part]
