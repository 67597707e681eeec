"""Refuses a mistake in a job's definition as soon as the job is made."""

from collections import Counter
from datetime import timedelta
from typing import TYPE_CHECKING, NoReturn

from batchadmin.definition.approval import Approval
from batchadmin.definition.flow import Node
from batchadmin.definition.manifests import FileManifest
from batchadmin.definition.names import check_name
from batchadmin.definition.parameter_types import type_of_field
from batchadmin.definition.parameters import PathField, SourceField, TargetField
from batchadmin.definition.schedule import Schedule
from batchadmin.definition.schedule_checks import problem_with_schedule
from batchadmin.errors import InvalidJobDefinition
from batchadmin.teams import NO_TEAM, TEAM_NAME_RULE, is_team_name

if TYPE_CHECKING:
    from batchadmin.definition.job import Job

RESERVED = ("corrects", "mends", "amend", "missing", "accept_changes")  # by `launch`


def check_definition(job: "Job") -> None:
    _check_steps(job)
    _check_parameters(job)
    _check_forwarded_paths(job)
    _check_manifest(job)
    _check_team(job)
    _check_approvals(job)
    _check_schedule(job)
    if job.expected_every is not None and not isinstance(job.expected_every, timedelta):
        _refuse(job, "make expected_every a timedelta")


def _check_steps(job: "Job") -> None:
    for name, uses in Counter(job.step_names).items():
        if uses > 1:
            _refuse(job, f"two steps are named {name}; restarts find steps by name, so rename one")
    for step in job.chunk_steps:
        if step.chunk_writer.target_parameter:
            _require(job, step.chunk_writer.target_parameter, f"the target of step {step.name}", TargetField)


def _check_team(job: "Job") -> None:
    if not is_team_name(job.team):
        _refuse(job, f"name its team with {TEAM_NAME_RULE}")
    for member in job.family:
        if member.team not in (NO_TEAM, job.team):  # a parent runs its children, and shows their errors
            _refuse(job, f"its child {member.name} belongs to team {member.team}, so give this job that team too")


def _check_approvals(job: "Job") -> None:
    gates = [node for node in job.flow.walk() if isinstance(node.step, Approval)]
    always_run = {node.step.name for node in job.flow.walk(handlers=False)}
    for node in gates:
        if node.step.name not in always_run:
            _refuse(job, f"step {node.step.name} cannot wait for approval in a failure's handler")
    for node in job.flow.walk():
        if node.step.start_limit and holds_an_approval(node):
            _refuse(job, f"waiting for approval uses up a start, so step {node.step.name} can have no start_limit")
    if job.uses_approvals:
        for member in job.family:
            if not member.restartable:
                _refuse(job, f"a run is restarted once it is approved, so {member.name} must be restartable")


def _check_schedule(job: "Job") -> None:
    if job.schedule is None:
        return
    if not isinstance(job.schedule, Schedule):
        _refuse(job, 'write its schedule as Schedule("0 2 * * *", parameter="day")')
    if problem := problem_with_schedule(job, job.schedule):
        _refuse(job, problem)


def _check_forwarded_paths(job: "Job") -> None:
    for step in job.all_steps:
        # The console confines only the parameters that it knows to be paths.
        for name, kind in step.forwarded_paths.items():
            parameter = {**job.identity, **job.options}.get(name)
            if parameter and not isinstance(parameter, kind):
                _refuse(job, f"step {step.name} forwards {name} as a path, so declare it as a {kind.__name__}")


def _check_parameters(job: "Job") -> None:
    for name in job.options:
        if name in job.identity_fields:
            _refuse(job, f"{name} identifies the instance, so it cannot also be an option")
    for name, parameter in {**job.identity, **job.options}.items():
        check_name("parameter", name)
        if name in RESERVED:
            _refuse(job, f"{name} is an argument of launch() itself; give the parameter another name")
        if type_of_field(parameter) is None:
            _refuse(
                job,
                f"declare {name} as a form field for one text, choice, number, boolean, date, "
                "time or UUID, such as forms.CharField()",
            )


def _check_manifest(job: "Job") -> None:
    if job.file_readers and not isinstance(job.manifest, FileManifest):
        _refuse(job, "a file reader needs a pinned input; add manifest=FileManifest(...)")
    if len({reader.encoding for reader in job.file_readers.values()}) > 1:
        _refuse(job, "its readers read one file, so give them all the same encoding")
    if job.manifest is None:
        if job.manifest_rows:
            _refuse(job, "provenance needs a pinned input; add manifest=FileManifest(...)")
        return
    if job.manifest.id not in job.identity or not job.identity[job.manifest.id].required:
        _refuse(job, f"declare the manifest's id, {job.manifest.id}, as a required field of identity")
    if isinstance(job.manifest, FileManifest):
        _require(job, job.manifest.source, "the manifest's source", SourceField)
    elif not job.manifest_steps:
        _refuse(job, "no step reads the pinned rows; give the manifest and a ChunkStep the same QuerySetReader")
    elif job.manifest.updates_rows:
        readers = [step for step in job.chunk_steps if step.name in job.manifest_steps]
        if len(readers) > 1 or readers[0].allow_start_if_complete:
            _refuse(job, "rows that the job updates can be read only once; leave them to one step that is not rerun")
        if readers[0].partitions:
            _refuse(job, "pinned rows that the job updates are verified in order, so their step takes no partitions")


def _require(job: "Job", name: str, role: str, kind: type[PathField]) -> None:
    parameter = {**job.identity, **job.options}.get(name)
    if not isinstance(parameter, kind) or not parameter.required:
        _refuse(job, f"declare {role}, {name}, as a required {kind.__name__}")


def _refuse(job: "Job", problem: str) -> NoReturn:
    raise InvalidJobDefinition(f"Job {job.name}: {problem}.")


def holds_an_approval(node: Node) -> bool:
    own = [inner.step for inner in node.walk()]
    of_children = [each for step in own for child in step.child_jobs for job in child.family for each in job.all_steps]
    return any(isinstance(step, Approval) for step in [*own, *of_children])
