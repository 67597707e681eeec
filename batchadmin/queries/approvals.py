"""The requests for approval that an instance waits for."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from batchadmin.engine.approvals.figures import Figures
from batchadmin.repository import approvals, instances
from batchadmin.repository.models import InstanceSummary


@dataclass(frozen=True)
class WaitingApproval:
    instance: InstanceSummary  # it may be a child
    step: str
    question: str
    asked_at: datetime
    asked_by: list[str]
    parameters: dict[str, str]
    files: dict[str, str]  # by parameter, the digest. It is empty if there is no file yet.
    figures: Figures

    def as_data(self) -> dict[str, Any]:
        return vars(self) | {"instance": self.instance.pk, "step": self.step or None, "figures": self.figures.as_data()}


def waiting_approvals(instance_id: int) -> list[WaitingApproval]:
    return [
        WaitingApproval(
            instance=instances.get(request.instance_id),
            step=request.step,
            question=request.question,
            asked_at=request.asked_at,
            asked_by=approvals.askers([request]),
            parameters=request.terms["parameters"],
            files=request.terms["files"],
            figures=Figures.from_data(request.shown),
        )
        for request in approvals.waiting_for(instance_id)
    ]
