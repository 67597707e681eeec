"""The launch that a slot asks for, and the rules for the instances of a job that has a schedule."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import islice
from typing import Any

from batchadmin.definition.job import RUN_ID, Job
from batchadmin.definition.manifests import FileManifest
from batchadmin.definition.parameter_types import to_text
from batchadmin.definition.steps import TaskStep
from batchadmin.definition.timetable import SlotTime
from batchadmin.engine.request import LaunchRequest, refusing_errors
from batchadmin.errors import CorrectionRefused, InvalidJobDefinition, InvalidJobParameters, Refusal, StaleRequest
from batchadmin.repository import instances, parameters, schedules
from batchadmin.text import quoted
from batchadmin.ways_forward import ByHand

_LONGEST_ROTATION = 62  # slots, which covers names by weekday, by day of the month and by hour


def is_left_out(job: Job, slot: SlotTime) -> bool:
    assert job.schedule
    if job.schedule.leave_out is None:
        return False
    with refusing_errors(f"The schedule's leave_out, for {slot},"):
        answer = job.schedule.leave_out(slot.value)
    if not isinstance(answer, bool):  # a function without `return` must not pass for a no
        raise InvalidJobParameters(f"The schedule's leave_out gave {quoted(answer)} for {slot}; return True or False.")
    return answer


def is_known_to_be_left_out(job: Job, slot: SlotTime) -> bool:
    """A fault in `leave_out` is reported when that slot's own turn comes."""
    try:
        return is_left_out(job, slot)
    except Refusal:
        return False


def _parameters_for(job: Job, slot: SlotTime) -> Mapping[str, Any]:
    schedule = job.schedule
    assert schedule and schedule.parameter
    given = schedule.parameters
    if callable(given):
        with refusing_errors(f"The schedule's parameters, for {slot},"):
            given = given(slot.value)
    if not isinstance(given, Mapping) or schedule.parameter in given:
        raise InvalidJobParameters(
            f"The schedule's parameters gave {quoted(given)} for {slot}; return a dict without {schedule.parameter}."
        )
    return given


def request_for(job: Job, slot: SlotTime) -> LaunchRequest:
    schedule = job.schedule
    assert schedule and schedule.parameter
    given = _parameters_for(job, slot)
    manifest_id = {job.manifest_id_parameter: slot.key} if job.manifest_id_parameter else {}
    request = LaunchRequest.to_launch(job, {**manifest_id, **given, schedule.parameter: slot.value})
    return replace(request, must_be_new=True, is_for_open_slot=True)


def key_of(job: Job, identity: Mapping[str, Any]) -> str | None:
    """The instance's day or time, which gives it its place in the job's order, whoever launches it."""
    value = identity.get(job.schedule.parameter or "") if job.schedule else None
    if isinstance(value, date) and job.timetable.suits(to_text(value)):
        return to_text(value)
    return None


def is_work_of_slot(job: Job, identity: Mapping[str, Any], key: str) -> bool:
    """Whether an instance does the slot's work: only its manifest id and run number may differ from the schedule's."""
    assert job.schedule
    others = job.identity.keys() - {job.schedule.parameter, job.manifest_id_parameter, RUN_ID, *job.sources}
    if not others:
        return True
    try:
        scheduled = request_for(job, job.timetable.slot_of(key)).identity
    except InvalidJobParameters:  # the schedule's function need not know every day
        return False
    return all(identity.get(each) == scheduled.get(each) for each in others)


def adopt_earlier_instances(job: Job) -> None:
    """Gives a slot to each instance that was launched before the job had its schedule, so that no day runs twice."""
    if not job.schedule or not job.schedule.parameter:
        return
    for page in schedules.without_slot(job.name):
        given = parameters.load_many([each.last_execution_id for each in page])
        for summary in page:
            identity, _ = given[summary.last_execution_id]
            if key := key_of(job, identity):
                schedules.adopt(summary, key, takes_slot=is_work_of_slot(job, identity, key))
        schedules.note_adopted_until(page[-1])


def refuse_if_kind_has_changed(job: Job) -> None:
    """Refuses a change between dates and times, after which nobody could tell which new slots have run already."""
    assert job.schedule
    last = schedules.slots_of(job.name).values_list("key", flat=True).last()
    if last and not job.timetable.suits(last):
        earlier = "DateTimeField" if job.timetable.is_by_day else "DateField"
        raise InvalidJobDefinition(
            f"The slots of {job.name} were stored while {job.schedule.parameter} was a {earlier}.",
            [ByHand("make it one again"), ByHand("give the job a new name")],
        )


def awaited_files(request: LaunchRequest) -> list[str]:
    """The files that must be there before the slot is launched."""
    return list(_awaited_files_by_parameter(request).values())


def _awaited_files_by_parameter(request: LaunchRequest) -> dict[str, str]:
    job = request.job
    assert job.schedule
    may_fetch_them = isinstance(job.steps[0], TaskStep) and not isinstance(job.manifest, FileManifest)
    if may_fetch_them and job.schedule.deadline is None and not job.schedule.marker:
        return {}
    params = {**request.identity, **request.first_options(job.team)}
    return {name: params[name] for name in job.sources if name in params}  # an optional one may name no file


def why_file_is_ambiguous(request: LaunchRequest, slot: SlotTime, now: datetime) -> str | None:
    """Where a file's name comes round again, the file is a slot's own only until the next with that name is due."""
    job = request.job
    if not _may_await_a_daily_file(job):
        return None
    sources = set(_awaited_files_by_parameter(request))
    if not sources:
        return None
    pinned = _pinned_sources(job)
    due_since = job.timetable.between(slot.due + timedelta(seconds=1), now)
    later_slots = (later for later in due_since if not is_known_to_be_left_out(job, later))
    for later in islice(later_slots, _LONGEST_ROTATION):
        try:
            theirs = _parameters_for(job, later)
        except InvalidJobParameters:  # that is reported in its own turn
            continue
        repeated = {name for name in sources if theirs.get(name) == request.given.get(name)}
        # A file that no manifest is known to pin may be a table to look things up in, beside the slot's own file.
        if repeated & pinned or repeated == sources:
            return f"{later} has the same file name and is due too, so the file that is there may be that slot's."
    return None


def _pinned_sources(job: Job) -> set[str]:
    """The parameters whose files its own manifest pins, or that it may hand to the manifest of a child."""
    names = {job.manifest.source} if isinstance(job.manifest, FileManifest) else set()
    for step in job.all_steps:
        for child in step.child_jobs:
            for forwarded in map(step.forwarding, _pinned_sources(child)):
                if forwarded is None or forwarded not in job.sources:  # a function or the context may pass on any file
                    return set(job.sources)
                names.add(forwarded)
    return names


def _may_await_a_daily_file(job: Job) -> bool:
    """A job that pins no file, and has neither a deadline nor a marker, may just look things up in its files."""
    assert job.schedule
    return job.pins_a_file or job.schedule.deadline is not None or bool(job.schedule.marker)


def refuse_correction_of_another_slot(job: Job, key: str | None, replaces: int | None) -> None:
    """A correction dated for another slot would fill that slot, whose own file would then never be loaded."""
    if replaces is None or not job.schedule or not job.schedule.parameter:
        return
    original = instances.get(replaces).slot
    if original is None or key in (None, original):
        return
    parameter = job.schedule.parameter
    if parameter == job.manifest_id_parameter:
        way = f"add an identifying parameter such as manifest_id to {job.name}, and make that the manifest's id"
    else:
        way = f"give it {parameter} {original} too, and a new {job.manifest_id_parameter or 'identity'}"
    raise CorrectionRefused(
        f"Instance {replaces} is for {original}, so what builds on it cannot be for {key}.",
        [ByHand(way)],
    )


def slot_to_take(request: LaunchRequest) -> str | None:
    """The key of the slot that a new instance fills, so that the scheduler does not launch it too."""
    key = key_of(request.job, request.identity)
    if key and (request.is_for_open_slot or is_work_of_slot(request.job, request.identity, key)):
        return key
    return None


def take_slot(request: LaunchRequest, key: str) -> None:
    """In the transaction that creates the instance."""
    job = request.job
    if not schedules.is_open(job.name, key) and request.is_for_open_slot:
        raise StaleRequest(f"Slot {key} of {job.name} has just been launched, skipped or paused.")
    schedules.note_launch(job.name, key)
