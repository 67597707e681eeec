"""Rounds of a correction or a sync and then its undo, each under kill -9 until it completes."""

import itertools
import json
import signal
import time
from collections import Counter
from dataclasses import dataclass

from django.db.models import Count, Sum

from batchadmin.models import Amendment, InstanceSummary, JobExecution, StepExecution, SyncMark
from tests.chaos.changes import BEGAN_WRITING, CHANGES, CHUNK_SIZE, DIE_AFTER_STEP
from tests.chaos.database import check_all_is_closed
from tests.chaos.part import KILL, Part
from tests.chaos.workers import FINISHED, PATIENCE

MANIFEST_ID = "change"
MOST_KILLS_OF_A_RUN = 6
MOST_TRIES = 10  # at a kill that leaves the work half done
NEW_ID = 0  # A killed insert uses up ids, so those of added rows cannot be compared.
JOB_NAME = "step__job_execution__job_instance__job_name"


@dataclass(frozen=True)
class CleanRun:
    seconds: float
    progress: int


class TakingBack(Part):
    def run_rounds(self):
        for self.change in CHANGES:
            self.run_rounds_of_change()

    def run_rounds_of_change(self):
        name = self.change.name
        self.run_clean()
        kills_wanted = self.faults[KILL] + self.options.kills / len(CHANGES)
        for tries in itertools.count(1):
            self.play_round()
            has_struck_undo = self.change.step.atomic or self.events[f"half done: undo of {name}"]
            has_struck_both = self.events[f"half done: {name}"] and has_struck_undo
            if has_struck_both and self.faults[KILL] >= kills_wanted:
                break
            assert has_struck_both or tries < MOST_TRIES, f"{name}: no kill left the work half done"
        if not self.change.step.atomic:
            self.undo_half_a_change()

    # Rounds

    def run_clean(self):
        """The other rounds are compared with this one, so it is held to figures that no run has produced."""
        change = self.change
        self.reset()
        self.before = self.state()
        self.views = {self.view()}
        self.clean_change = self.measure(self.change_command())
        self.views.add(self.view())
        self.changed = self.state()

        rows = self.changed["rows"]
        inactive = {row["sku"] for row in rows if not row.get("active", True)}
        self.require(Counter((row["sku"], row["price"]) for row in rows) == change.expected_rows, "the rows are wrong")
        self.require(inactive == change.marked | change.switched_off, "the wrong rows are inactive")
        self.require({key for key, _, _ in self.changed["marks"]} == change.marked, "the marks are wrong")
        added = sum(row["id"] == NEW_ID for row in rows)
        self.require(added == change.archived_by_undo["removed"], "rows have lost their primary keys")
        self.check_archive(self.instance().pk, change.archived)

        self.clean_undo = self.measure(self.undo_command())
        self.undone = self.state()
        self.compare(self.before, ["rows", "marks"])
        self.check_archive(self.instance().undo_id, change.archived_by_undo)

    def play_round(self):
        self.reset()
        DIE_AFTER_STEP.touch()
        self.kill_until_complete(self.kill_the_change)
        self.finish(self.change_command, is_watched=self.change.step.atomic)
        self.compare(self.changed)
        DIE_AFTER_STEP.touch()
        self.kill_until_complete(self.kill_the_undo)
        self.finish(self.undo_command, is_watched=self.change.step.atomic)
        self.compare(self.undone)
        self.events["changes and undos equal to a clean run"] += 2

    def undo_half_a_change(self):
        """The undo finds the change's worker dead, and must take back just what that had committed."""
        for _ in range(MOST_TRIES):
            self.reset()
            self.start(self.change_command())
            self.wait_for_progress(self.chance.randrange(1, self.clean_change.progress))
            self.worker.kill()
            if self.instance().status != "COMPLETED":
                break
        self.require(self.instance().status != "COMPLETED", "no kill left the work half done")
        changes = self.check_archive(self.instance().pk).total()
        self.kill_until_complete(self.kill_the_undo, most=3)
        self.finish(self.undo_command)
        self.compare(self.before, ["rows", "marks"])
        restored = self.check_archive(self.instance().undo_id)["restored"]
        self.require(restored == changes, f"the undo archived {restored} restored rows of {changes}")
        self.events["half-done changes that were undone"] += 1

    def reset(self):
        super().reset()
        for number, records in enumerate(self.change.earlier):
            self.require(self.start(self.runjob(number, records)).finish() == 0, "an earlier load failed")
        rows = self.change.model.objects.all()
        if self.change.switched_off:
            rows.filter(sku__in=self.change.switched_off).update(active=False)
        self.old_ids = set(rows.values_list("pk", flat=True))

    # Commands

    def runjob(self, manifest_id, records):
        source = self.home / f"{self.change.job.name}-{manifest_id}.csv"
        if not source.exists():
            source.write_text("sku,price\n" + "".join(f"{sku},{price}\n" for sku, price in records))
        return ["runjob", self.change.job.name, f"manifest_id={manifest_id}", f"source={source}"]

    def change_command(self):
        return [*self.runjob(MANIFEST_ID, self.change.records), *self.change.flags]

    def undo_command(self):
        return ["batch", "undo", self.instance().pk, "--reason", "It was the wrong file."]

    def start(self, command):
        self.worker = super().start(*command)
        return self.worker

    def finish(self, make_command, is_watched=False):
        self.start(make_command())
        self.wait_until(lambda: False, is_watched=is_watched)
        if self.worker.finish() == -signal.SIGKILL:  # by DIE_AFTER_STEP
            self.start(make_command())
        self.require(self.worker.finish() in FINISHED, f"an undisturbed run exited with {self.worker.code}")
        DIE_AFTER_STEP.unlink(missing_ok=True)

    def measure(self, command):
        began = time.monotonic()
        progress = self.progress()
        self.require(self.start(command).finish() == 0, "a clean run failed")
        return CleanRun(time.monotonic() - began, self.progress() - progress)

    # Kills. Each of these returns whether the work is complete.

    def kill_until_complete(self, kill, most=MOST_KILLS_OF_A_RUN):
        self.progress_at_first = self.progress()
        for _ in range(most):
            if kill():
                return

    def kill_the_change(self):
        if self.change.step.atomic:
            is_half_done = self.kill_atomic_step()
        else:
            is_half_done = self.kill_between_chunks(self.change_command(), self.clean_change)
        instance = self.instance()
        if instance and instance.status == "COMPLETED":
            return True
        self.events[f"half done: {self.change.name}"] += is_half_done
        return False

    def kill_the_undo(self):
        """Only a restart can give an undo small chunks. Later attempts inherit them."""
        undo_id = self.instance().undo_id
        if undo_id is None:
            self.start(self.undo_command())
            self.wait_until(lambda: self.instance().undo_id)
            self.kill()
            return False
        command = self.undo_command()
        if JobExecution.objects.filter(job_instance=undo_id).count() == 1:
            command = ["batch", "restart", undo_id, f"chunk_size={CHUNK_SIZE}"]
        if self.change.step.atomic:  # so its undo is, and shows no progress to wait for
            self.start(command)
            moment = time.monotonic() + self.chance.uniform(0, self.clean_undo.seconds)
            self.wait_until(lambda: time.monotonic() > moment, is_watched=True)
            self.kill()
            self.check_view()
            return InstanceSummary.objects.get(pk=undo_id).status == "COMPLETED"
        is_half_done = self.kill_between_chunks(command, self.clean_undo)
        if InstanceSummary.objects.get(pk=undo_id).status == "COMPLETED":
            return True
        self.events[f"half done: undo of {self.change.name}"] += is_half_done
        return False

    def kill_between_chunks(self, command, clean):
        """Judging takes most of a run, so most kills wait for some chunks. It returns whether work is half done."""
        self.start(command)
        if self.chance.random() < 0.25:
            self.worker.wait(self.chance.uniform(0, clean.seconds / 2))
        else:
            self.wait_for_progress(self.chance.randrange(1, clean.progress // 3))
            self.worker.wait(self.chance.uniform(0, 0.02))
        return self.kill() and 0 < self.progress() - self.progress_at_first < clean.progress

    def kill_atomic_step(self):
        """It returns whether the step had begun to write its records, which is after it has removed rows."""
        BEGAN_WRITING.unlink(missing_ok=True)
        self.start(self.change_command())
        if self.chance.random() < 0.6:
            self.wait_until(BEGAN_WRITING.exists, is_watched=True)
        moment = time.monotonic() + self.chance.uniform(0, self.clean_change.seconds / 2)
        self.wait_until(lambda: time.monotonic() > moment, is_watched=True)
        was_running = self.kill()
        self.check_view()
        return was_running and BEGAN_WRITING.exists()

    def kill(self):
        was_running = self.worker.kill()
        self.require(was_running or self.worker.code in FINISHED, f"a run exited with {self.worker.code}")
        self.faults[KILL] += was_running
        return was_running

    def wait_for_progress(self, more):
        goal = self.progress() + more
        self.wait_until(lambda: self.progress() >= goal)

    def wait_until(self, condition, is_watched=False):
        """Or until the worker ends."""
        deadline = time.monotonic() + PATIENCE
        while self.worker.wait(0.005) is None and not condition():
            self.require(time.monotonic() < deadline, "a run hangs")
            if is_watched:
                self.check_view()

    # What the database holds

    def instance(self):
        return InstanceSummary.objects.filter(job_name=self.change.job.name, label=MANIFEST_ID).first()

    def progress(self):
        """How many rows have been archived or written."""
        written = StepExecution.objects.aggregate(rows=Sum("write_count", default=0))["rows"]
        return Amendment.objects.count() + written

    def view(self):
        """What a reader sees in one query."""
        totals = self.change.model.objects.aggregate(rows=Count("pk"), price=Sum("price"))
        return totals["rows"], round(totals["price"], 2)

    def check_view(self):
        self.require(self.view() in self.views, "a reader saw the table half changed")
        self.events["reads during an atomic sync"] += 1

    def state(self):
        rows = [self.comparable(row) for row in self.change.model.objects.values()]
        archive = Counter()
        for job, kind, key, *values in Amendment.objects.values_list(JOB_NAME, "kind", "key", "before", "after"):
            before, after = (self.comparable(json.loads(each or "{}")) for each in values)
            is_named_by_new_id = before.get("id") == NEW_ID and not self.change.step.writer.has_natural_key
            archive[job, kind, None if is_named_by_new_id else key, str(before), str(after)] += 1
        return {
            "rows": sorted(rows, key=lambda row: (row["id"], row["sku"])),
            "marks": sorted(SyncMark.objects.values_list("key", "before", "after")),
            "archived rows": archive,
        }

    def comparable(self, row):
        if "id" in row and row["id"] not in self.old_ids:
            return {**row, "id": NEW_ID}
        return row

    def compare(self, expected, parts=None):
        found = self.state()
        different = [part for part in parts or expected if found[part] != expected[part]]
        self.require(not different, f"the {' and '.join(different)} are not as expected")
        check_all_is_closed()
        unfinished = InstanceSummary.objects.exclude(status__in=["COMPLETED", "ABANDONED"])
        self.require(not unfinished.exists(), "an instance cannot be finished")

    def check_archive(self, instance_id, expected=None):
        """It returns the count of each kind."""
        entries = Amendment.objects.filter(step__job_execution__job_instance=instance_id)
        self.require(entries.values("key", "before", "after").distinct().count() == entries.count(), "archived twice")
        kinds = Counter(entries.values_list("kind", flat=True))
        self.require(expected is None or kinds == expected, f"the archive has {dict(kinds)}")
        return kinds

    def require(self, condition, problem):
        assert condition, f"{self.change.name}: {problem}"
