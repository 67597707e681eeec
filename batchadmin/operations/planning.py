"""What a launch or a restart would do, for `--plan` and for the HTTP API."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from batchadmin.engine.approvals.reasons import changes_to_approve
from batchadmin.engine.corrections.before_launch import Planning
from batchadmin.engine.launch.restart_plan import StepPlan, preview
from batchadmin.engine.launch.validation import ValidLaunch, validate_launch
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import Refusal
from batchadmin.release import current_release
from batchadmin.repository import instances
from batchadmin.repository.results import ManifestResult
from batchadmin.ways_forward import Amend, AnswerMissing


@dataclass(frozen=True)
class Plan:
    request: LaunchRequest
    valid: ValidLaunch
    steps: list[StepPlan]

    @property
    def needs_approval_to(self) -> list[str]:
        request = self.request
        params = {**request.identity, **self.valid.options}
        return changes_to_approve(request.job, params, amend=request.amend, missing=request.missing)

    def as_data(self, describe: Callable[[Refusal], Any] = str) -> dict[str, Any]:
        """`describe` gives each refusal as the reader wants it."""
        request = self.request
        valid = self.valid
        ways = [way for refusal in valid.findings.obstacles for way in refusal.ways_forward]
        return {
            "job": request.job.name,
            "instance": valid.summary.pk if valid.summary else None,
            "execution": None,
            "status": "PLANNED",
            "error": None,
            "manifest": asdict(ManifestResult.of(valid.manifest)) if valid.manifest else None,
            "steps": [],
            "plan": [step.as_data() for step in self.steps],
            "supersedes": [each.pk for each in valid.superseded],
            "correction": [effect.as_data() for effect in valid.findings.effects],
            "needs_amend": not request.amend and any(isinstance(way, Amend) for way in ways),
            "needs_missing": not request.missing and any(isinstance(way, AnswerMissing) for way in ways),
            "refusals": [describe(refusal) for refusal in valid.findings.obstacles],
            "records": [asdict(each) for each in valid.findings.previews],
            "warnings": [describe(warning) for warning in valid.findings.warnings],
            "inherited_max_rejects": valid.inherited_max_rejects,
            "changes_to_accept": valid.changes,
            "needs_approval_to": self.needs_approval_to,
            "release": current_release(),
            "last_release": instances.last_release(valid.summary.pk) if valid.summary else None,
        }


def plan_launch(request: LaunchRequest) -> Plan:
    valid = validate_launch(request, Planning())
    if valid.manifest and valid.manifest.same_as:
        return Plan(request, valid, steps=[])
    return Plan(request, valid, preview(request.job, valid.summary, {**request.identity, **valid.options}))
