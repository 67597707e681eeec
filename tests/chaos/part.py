"""What every part of the campaign has: seeded choices, processes, a log of the current round, and counts."""

import random
import signal
import sys
from collections import Counter

from tests.chaos.database import empty_tables
from tests.chaos.workers import Process

KILL = "kill -9"


class Part:
    def __init__(self, home, options, server, wire):
        self.home = home
        self.options = options
        self.server = server  # this and the wire are None on SQLite
        self.wire = wire
        self.log = home / "round.log"
        self.chance = random.Random(options.seed)
        self.faults = Counter()  # only those that struck a process at work
        self.events = Counter()
        self.processes = []

    def run(self):
        self.log.write_text("")
        try:
            self.run_rounds()
        except BaseException:
            print(self.log.read_text(errors="replace")[-12000:], file=sys.stderr)
            raise
        finally:
            for process in self.processes:
                process.signal(signal.SIGKILL)

    def run_rounds(self):
        raise NotImplementedError

    def reset(self):
        self.processes.clear()
        self.log.write_text("")
        empty_tables()

    def note(self, text):
        with self.log.open("a") as log:
            log.write(f"--- {text}\n")

    def start(self, *arguments, **conditions):
        self.processes.append(Process(self.log, *arguments, **conditions))
        return self.processes[-1]

    def has_enough_kills(self):
        return sum(count for name, count in self.faults.items() if name.startswith(KILL)) >= self.options.kills
