"""Whether a schedule suits its job. A mistake found here would otherwise show at the first slot, in the night."""

from typing import TYPE_CHECKING

from django import forms

from batchadmin.definition.parameters import needs_value
from batchadmin.definition.schedule import Schedule

if TYPE_CHECKING:
    from batchadmin.definition.job import Job


def problem_with_schedule(job: "Job", schedule: Schedule) -> str | None:
    if schedule.retries and not job.restartable:
        return "it is not restartable, and a retry is a restart, so its schedule can have no retries"
    if schedule.parameter:
        return _problem_with_slots(job, schedule, schedule.parameter)
    if job.file_parameters is None:
        return "to schedule a drop folder, give it a FileManifest, or forward to a child that has one"
    if any(name in schedule.parameters for name in job.file_parameters):  # type: ignore[operator]
        return f"a drop folder gives {' and '.join(job.file_parameters)} for each file, so leave them out"
    return _problem_with_parameters(job, schedule, set(job.file_parameters))


def _problem_with_slots(job: "Job", schedule: Schedule, name: str) -> str | None:
    parameter = job.identity.get(name)
    if not isinstance(parameter, forms.DateField | forms.DateTimeField):
        return f"declare the schedule's parameter, {name}, in identity, as a DateField or a DateTimeField"
    if isinstance(parameter, forms.DateField) and schedule.time_of_day is None:
        return f"its schedule has several slots in a day, so declare {name} as a DateTimeField"
    if (schedule.deadline is not None or schedule.marker) and not job.sources:
        return "a schedule's deadline and marker are for a file, and the job has no SourceField"
    return _problem_with_parameters(job, schedule, {name, job.manifest_id_parameter})


def _problem_with_parameters(job: "Job", schedule: Schedule, automatic: set[str | None]) -> str | None:
    if callable(schedule.parameters):
        return None
    fields = job.parameter_fields
    for name in schedule.parameters:
        if name not in fields or name == schedule.parameter:
            reason = "each slot gives it" if name in fields else "the job has no such parameter"
            return f"its schedule's parameters cannot have {name}, because {reason}"
    for name, parameter in fields.items():
        if needs_value(parameter) and name not in {*schedule.parameters, *automatic}:
            return f"its schedule must give {name}, with parameters="
    return None
