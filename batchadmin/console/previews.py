"""What the previews of a launch, a restart and an undo have in common."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256

from django.http import FileResponse, HttpRequest
from django.urls import reverse
from django.utils.safestring import SafeString
from django.utils.text import capfirst, slugify

from batchadmin.console.launch.downloads import DIFFERENCES
from batchadmin.console.refusals import PreviewForm, refusal_html
from batchadmin.engine.request import KEEP, REMOVE
from batchadmin.engine.stored_rows.effect import Effect, OnDifference
from batchadmin.errors import RecordConflict, Refusal
from batchadmin.operations.differences import differences_file
from batchadmin.repository.models import LaunchCheck
from batchadmin.text import counted
from batchadmin.ways_forward import AnswerMissing

CHANGED_SINCE = "Nothing was done, because things have changed since the preview that you confirmed. Look at it again."


@dataclass(frozen=True)
class RowsPreview:
    """What a correction or a sync would do to the stored rows, and what the operator has yet to decide."""

    effects: Sequence[Effect]
    refusals: Sequence[Refusal]  # the questions and the obstacles
    answer: str  # about the missing rows
    is_correction: bool
    form: PreviewForm

    @property
    def amends(self) -> bool:
        """Whether stored rows would be amended. Confirming the preview allows that."""
        return any(map(asks_to_amend, self.refusals))

    @property
    def awaits_answer(self) -> bool:
        return any(map(_asks_about_missing_rows, self.refusals))

    @property
    def is_answered(self) -> bool:
        return self.answer in (REMOVE, KEEP)

    @property
    def obstacles(self) -> list[SafeString]:
        real = [each for each in self.refusals if not asks_to_amend(each) and not _asks_about_missing_rows(each)]
        return [refusal_html(each, form=self.form) for each in real]

    @property
    def can_be_confirmed(self) -> bool:
        return not self.awaits_answer and not self.obstacles

    @property
    def missing(self) -> int:
        return total_of(self.effects, "missing")

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.effects)

    def label(self, last_phrase: str) -> str:
        """The text of the button that confirms it."""
        wordings = {
            "added": "add {}",
            "changed": "amend {}" if self.is_correction else "update {}",
            "removed": "remove {}",
            "released": "leave {} to another manifest",
            "marked": "mark {}",
            "unmarked": "unmark {}",
        }
        phrases = change_phrases(self.effects, wordings)
        if self.missing:
            phrases.append(f"keep {counted(self.missing, 'missing row')}")
        rejected = total_of(self.effects, "rejected")
        if rejected:
            phrases.append(f"reject {counted(rejected, 'record')}")
        return as_label([*phrases, last_phrase])


def asks_to_amend(refusal: Refusal) -> bool:
    return isinstance(refusal, RecordConflict)


def _asks_about_missing_rows(refusal: Refusal) -> bool:
    """An obstacle may offer to keep the rows, but only the question offers to remove them."""
    return AnswerMissing(REMOVE) in refusal.ways_forward


def answer_in(request: HttpRequest) -> str:
    """The answer about missing rows: that of the button which was pressed, or else the one that the preview had."""
    return request.POST.get(":answer", request.POST.get(":missing", ""))


def total_of(effects: Sequence[Effect], kind: str) -> int:
    return sum(effect.count(kind) for effect in effects)


def change_phrases(effects: Sequence[Effect], wordings: dict[str, str]) -> list[str]:
    """`wordings` has a phrase for each kind of difference, with a place for the number of rows."""
    counts = {kind: total_of(effects, kind) for kind in wordings}
    return [wordings[kind].format(counted(count, "row")) for kind, count in counts.items() if count]


def as_label(phrases: Sequence[str]) -> str:
    *first, last = phrases
    return capfirst(f"{', '.join(first)} and {last}" if first else last)


def fingerprint_of(effects: Sequence[Effect], *other_facts: object) -> str:
    """A digest of the figures that the operator saw. Examples are left out, since they can differ in each dry run."""
    figures = [[each.job, each.step, each.counts, [total.as_data() for total in each.totals]] for each in effects]
    return sha256(json.dumps([figures, other_facts], default=str).encode()).hexdigest()


def differences_response(subject: str, preview: Callable[[OnDifference], object]) -> FileResponse:
    return FileResponse(
        differences_file(preview),
        as_attachment=True,
        filename=f"{slugify(subject)[:100]}-differences.csv",
        content_type="text/csv; charset=utf-8",
    )


def differences_address(instance_id: int, check: LaunchCheck | None) -> str | None:
    """A preview that took long has stored its differences, so that a download need not find them again."""
    if check is None or DIFFERENCES not in (check.result or {}).get("downloads", {}):
        return None
    return f"{reverse('batchadmin:check', args=[instance_id, check.pk])}?{DIFFERENCES}"
