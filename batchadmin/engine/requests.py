"""Which instance someone means, and with what options."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from batchadmin.definition.composites import JobStep
from batchadmin.definition.job import RUN_ID, Job
from batchadmin.definition.parameters import parse_parameters
from batchadmin.definition.registry import get_job
from batchadmin.engine.run import Run
from batchadmin.errors import InvalidJobParameters, JobNotRestartable, Refusal
from batchadmin.repository import instances, parameters
from batchadmin.repository.models import InstanceSummary
from batchadmin.text import quoted


@dataclass(frozen=True)
class Request:
    job: Job
    identity: Mapping[str, Any]
    given: Mapping[str, Any]  # as typed: options are parsed once the last attempt's are known
    after_attempt: int | None = None  # the attempt that the operator was looking at

    @classmethod
    def to_launch(cls, job: Job, given: Mapping[str, Any], next_run: bool = False) -> "Request":
        _refuse_unknown(job, given, {**job.identity_fields, **job.option_fields})
        if next_run:
            if job.manifest or RUN_ID in given:
                named_by = job.manifest.id if job.manifest else RUN_ID
                raise InvalidJobParameters(f"This instance is named by {named_by}, so leave out --next.")
            given = {**given, RUN_ID: instances.next_run_id(job)}
        return cls(job, parse_parameters(job.identity_fields, given, {}), given)

    @classmethod
    def to_restart(cls, instance_id: int, given: Mapping[str, Any], after_attempt: int | None = None) -> "Request":
        summary = instances.get(instance_id)
        with about(summary):
            job = get_job(summary.job_name)
            _refuse_unknown(job, given, job.option_fields)
        return cls(job, parameters.load(summary.last_execution_id)[0], given, after_attempt)

    @classmethod
    def for_child(cls, step: JobStep, run: Run, launched: int | None = None) -> "Request":
        """A child that the step has `launched` keeps its identity, and takes only its options afresh."""
        given = step.parameters(run)
        if not isinstance(given, Mapping):
            raise InvalidJobParameters(f"The parameters of step {step.name} gave {quoted(given)}; return a dict.")
        if launched is None:
            return cls.to_launch(step.job, given)
        if (child := instances.get(launched)).job_name != step.job.name:
            raise JobNotRestartable(
                f"Step {step.name} began {child.job_name}, but now runs {step.job.name}; "
                "put that job back until this instance ends, or abandon it."
            )
        return cls.to_restart(launched, {name: given[name] for name in given if name not in step.job.identity_fields})

    def options(self, summary: InstanceSummary | None) -> dict[str, Any]:
        kept = parameters.load(summary.last_execution_id)[1] if summary else {}
        return parse_parameters(self.job.option_fields, self.given, kept)


def _refuse_unknown(job: Job, given: Mapping[str, Any], accepted: Mapping[str, Any]) -> None:
    for name in given:
        if name not in accepted:
            raise InvalidJobParameters(
                f"{job.name} takes no {quoted(name)} here; it takes {', '.join(accepted) or 'no parameters'}."
            )


@contextmanager
def about(summary: InstanceSummary | None) -> Iterator[None]:
    """Notes on a refusal which instance it concerns."""
    try:
        yield
    except Refusal as refusal:
        refusal.instance_id = summary.pk if summary else refusal.instance_id
        raise
