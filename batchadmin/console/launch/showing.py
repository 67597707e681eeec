"""What the launch page shows of an outcome."""

from collections.abc import Sequence
from typing import Any

from batchadmin.console.launch import column_choices
from batchadmin.console.launch.asked import Asked
from batchadmin.console.launch.downloads import DIFFERENCES, bad_records_of
from batchadmin.console.launch.layouts import answers_of
from batchadmin.console.launch.outcome import LaunchOutcome, Preview
from batchadmin.console.previews import CHANGED_SINCE, RowsPreview
from batchadmin.console.refusals import PreviewForm, refusal_html
from batchadmin.definition.job import LAYOUT, Job
from batchadmin.definition.parameters import parse_parameters
from batchadmin.engine.approvals.reasons import Reason, changes_to_approve
from batchadmin.engine.launch.restart_plan import preview as plan_of
from batchadmin.ways_forward import ChooseColumns, GiveOption


def outcome_context(job: Job, asked: Asked, outcome: LaunchOutcome, field_names: Sequence[str]) -> dict[str, Any]:
    buttons = PreviewForm("launch", field_names)
    refusal = outcome.refusal
    choices = column_choices.choices_for(outcome.columns, suggests=outcome.asks_for_columns)
    context: dict[str, Any] = {
        "outcome": outcome,
        "notice": CHANGED_SINCE if outcome.has_changed_since else asked.notice,
        "column_choices": choices,
        "asks_for_columns": outcome.asks_for_columns,
        "unused_columns": column_choices.unused_columns(outcome.columns, choices),
    }
    if refusal:
        context["refusal"] = refusal_html(refusal, form=buttons)
        context["is_question"] = any(isinstance(way, GiveOption | ChooseColumns) for way in refusal.ways_forward)
    if outcome.preview:
        context |= _preview_context(job, asked, outcome.preview, buttons)
        context["has_no_differences"] = DIFFERENCES not in outcome.downloads
        context["can_save_layout"] = job.takes_layout and not asked.mends and bool(answers_of(outcome))
        context["layout_name"] = asked.values.get(LAYOUT, "")
    return context


def _preview_context(job: Job, asked: Asked, preview: Preview, buttons: PreviewForm) -> dict[str, Any]:
    findings = preview.findings
    rows = RowsPreview(findings.effects, findings.obstacles, asked.missing, bool(asked.corrects), buttons)
    params = {**asked.request(job).identity, **parse_parameters(job.option_fields, preview.options, {})}
    compared = {(effect.job, effect.step) for effect in findings.effects}
    last_phrase = "launch"
    if asked.corrects:
        last_phrase = "launch the correction"
    elif asked.mends:
        last_phrase = "load the mended rejects"
    return {
        "preview": preview,
        "manifest": preview.manifest,
        "plan": plan_of(job, None, params),
        "rows": rows,
        "to_approve": Reason.in_words(changes_to_approve(job, params, amend=rows.amends, missing=asked.missing)),
        # A step that is compared with stored rows shows those figures instead of its counts.
        "records": [
            (each, (each.job, each.step) not in compared, bad_records_of(each.job, each.step))
            for each in findings.previews
        ],
        "warnings": [refusal_html(each, form=buttons) for each in findings.warnings],
        "confirm_label": rows.label(f"{last_phrase} anyway" if findings.warnings else last_phrase),
    }
