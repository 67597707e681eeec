"""Runs that wait for an approver. The faults strike the answer's own process as well as the run."""

from decimal import Decimal

from django import forms
from django.conf import settings
from django.contrib.auth.models import Group, User

from batchadmin import (
    Approval,
    ChunkStep,
    CsvReader,
    FileManifest,
    Job,
    ModelWriter,
    SourceField,
    TaskStep,
    register,
)
from batchadmin.models import Action, ApprovalRequest
from tests.chaos.rounds import Rounds, Scenario
from tests.chaos.workers import NEEDS_A_PERSON, STOPPED, FatalCommit
from tests.sandbox.models import Entry, StockItem
from tests.support import entries, reader_of, write_entries

PASSED_THE_GATE = settings.BATCHADMIN_HOME / "passed-the-gate"  # no rollback takes it back
APPROVER = "approver"
APPROVED, DECLINED, CORRECTION = "approved step", "declined step", "approved correction"

NUMBERS = range(60)
FIRST = {f"S{number:02}": Decimal(f"{number}.10") for number in NUMBERS}
CORRECTED = {sku: price + 1 for sku, price in FIRST.items()}


def _register(name, *later_steps, **options):
    writer = ModelWriter(StockItem, key="sku", provenance="manifest_id")
    return register(
        Job(
            name,
            identity={"manifest_id": forms.CharField()},
            options={"source": SourceField()},
            manifest=FileManifest("manifest_id", "source"),
            steps=[ChunkStep("load", reader=CsvReader(StockItem), writer=writer), *later_steps],
            **options,
        )
    )


gated = _register(
    "pay_when_released",
    Approval("release"),
    TaskStep("tell_the_bank", lambda run: PASSED_THE_GATE.touch()),
    ChunkStep("pay", reader=reader_of(NUMBERS), writer=write_entries),
)
guarded = _register("correct_when_approved", approve_changes=True)


def prices():
    return dict(StockItem.objects.values_list("sku", "price"))


class Approvals(Rounds):
    waiting_codes = (NEEDS_A_PERSON, STOPPED)

    def scenarios(self):
        User.objects.create_user(APPROVER).groups.add(Group.objects.get(name="batchadmin Approver"))

        def run(job, manifest_id, records, *flags):
            source = self.home / f"approvals-{manifest_id}.csv"
            source.write_text("sku,price\n" + "".join(f"{sku},{price}\n" for sku, price in records.items()))
            return ["runjob", job.name, f"manifest_id={manifest_id}", f"source={source}", "chunk_size=15", *flags]

        correction = run(guarded, "B", CORRECTED, "--corrects", "A", "--amend")
        return [
            Scenario(APPROVED, run(gated, "A", FIRST)),
            Scenario(DECLINED, run(gated, "A", FIRST)),
            Scenario(CORRECTION, correction, before=run(guarded, "A", FIRST)),
        ]

    def aimed_kills(self):
        """On each side of the commits that store the request, the answer, and the run's use of an approval."""
        stages = [ApprovalRequest.objects.all(), ApprovalRequest.objects.exclude(decision="")]
        if self.scenario.name != DECLINED:
            stages.append(ApprovalRequest.objects.filter(is_used=True))
        self.share_of_answers = 1
        for stage in stages:
            yield FatalCommit(stage.exists, goes_through=False)
            yield FatalCommit(stage.exists, goes_through=True)
        self.share_of_answers = 0.6

    def reset(self):
        super().reset()
        PASSED_THE_GATE.unlink(missing_ok=True)
        self.has_tried_to_approve = False
        self.share_of_answers = 0.6

    def next_command(self):
        """While a request waits, the other commands are launches that must not get past it."""
        is_waiting = ApprovalRequest.objects.filter(decision="").exists()
        if not is_waiting or self.chance.random() >= self.share_of_answers:
            return self.scenario.command
        answer = "decline" if self.scenario.name == DECLINED else "approve"
        self.has_tried_to_approve |= answer == "approve"
        return ["batch", answer, self.instance().pk, "--user", APPROVER, "--reason", "I have checked it."]

    def check_so_far(self):
        if self.scenario.name == CORRECTION:
            has_passed = prices() != FIRST
        else:
            has_passed = PASSED_THE_GATE.exists() or Entry.objects.exists()
        approvals = ApprovalRequest.objects.filter(decision="approved", decided_by=APPROVER).count()
        self.require(not has_passed or (self.has_tried_to_approve and approvals), "work passed the gate unapproved")
        audited = Action.objects.filter(name="approve", refused=False).count()
        self.require(audited == approvals, f"{audited} of {approvals} approvals are in the audit log")
        if self.scenario.name != DECLINED:  # a decline that is cut off leaves a run that asks again
            self.require(ApprovalRequest.objects.count() <= 1, "the approver was asked twice")

    def check_result(self):
        self.check_so_far()
        if self.scenario.name == DECLINED:
            self.require(self.status() == "ABANDONED", "a declined run was not abandoned")
        else:
            self.require(self.status() == "COMPLETED", "an approved run did not complete")
        self.require(prices() == (CORRECTED if self.scenario.name == CORRECTION else FIRST), "the rows are wrong")
        self.require(entries() == (list(NUMBERS) if self.scenario.name == APPROVED else []), "the payments are wrong")
