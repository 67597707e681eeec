"""The files of an instance that can be downloaded: its kept input, its exports and its attachments."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.parameters import is_kept, kept_copy_of
from batchadmin.definition.registry import get_job
from batchadmin.engine.steps.run import Run
from batchadmin.errors import NoSuchFile
from batchadmin.reconciliation.instance_tree import InstanceTree
from batchadmin.repository import outputs, parameters, permitted
from batchadmin.repository.models import InstanceSummary, Output, Status, StepExecution
from batchadmin.repository.purging import INPUTS
from batchadmin.text import quoted
from batchadmin.ways_forward import OpenInstance


class FileKind(StrEnum):
    INPUT = "kept input"
    EXPORT = "export"
    ATTACHMENT = "attachment"


@dataclass(frozen=True, kw_only=True)
class InstanceFile:
    instance: int  # whose own file it is
    job: str
    key: str  # tells it from that instance's other files
    kind: FileKind
    step: str = ""
    name: str
    location: str  # a path, an address, or a copy in the storage of kept inputs; empty if it is not known
    size: int
    sha256: str
    is_purged: bool = False


def files_of(tree: InstanceTree, most_outputs: int | None = None) -> list[InstanceFile]:
    """The recorded files of an instance and its children, inputs first. It does not check that they still exist."""
    recorded = outputs.of_instances(list(tree.summaries))[:most_outputs]
    return [
        *_kept_inputs(tree),
        *_exports_of_first_release(tree),
        *(_of_output(tree.summaries[each.instance_id], each) for each in recorded),
    ]


def find_file(instance_id: int, key: str) -> InstanceFile:
    """One of the instance's own files. The key only picks among those, so a request can never name a path."""
    permitted.instance(instance_id)
    for file in files_of(InstanceTree(instance_id)):
        if (file.instance, file.key) == (instance_id, key):
            return file
    raise NoSuchFile(f"Instance {instance_id} has no file {quoted(key)}.", [OpenInstance(instance_id)])


def _of_output(summary: InstanceSummary, output: Output) -> InstanceFile:
    is_attached = is_kept(output.location)
    return InstanceFile(
        instance=summary.pk,
        job=summary.job_name,
        key=str(output.pk),
        kind=FileKind.ATTACHMENT if is_attached else FileKind.EXPORT,
        step=output.step_name,
        name=output.name,
        location=output.location,
        size=output.size,
        sha256=output.sha256,
        is_purged=is_attached and INPUTS in summary.purged,
    )


def _kept_inputs(tree: InstanceTree) -> Iterator[InstanceFile]:
    for instance_id, manifest in sorted(tree.manifests.items()):
        summary = tree.summaries[instance_id]
        copy = manifest.kept or kept_copy_of(manifest.source)
        if copy and manifest.size is not None:
            yield InstanceFile(
                instance=instance_id,
                job=summary.job_name,
                key="input",
                kind=FileKind.INPUT,
                name=Path(manifest.shown_source).name,
                location=copy,
                size=manifest.size,
                sha256=manifest.sha256,
                is_purged=INPUTS in summary.purged,
            )


def _exports_of_first_release(tree: InstanceTree) -> Iterator[InstanceFile]:
    """The first release stored an export's size and digest, but not its path, so the job is asked for that."""
    for instance_id, history in sorted(tree.histories.items()):
        summary = tree.summaries[instance_id]
        for name, past in history.items():
            state: Any = past.last.checkpoint.output
            if past.last.status == Status.COMPLETED and _is_whole_file_without_target(state):
                target = _target_of(summary, past.last)
                yield InstanceFile(
                    instance=instance_id,
                    job=summary.job_name,
                    key=f"step-{past.last.pk}",
                    kind=FileKind.EXPORT,
                    step=name,
                    name=Path(target).name or f"The file of step {name}",
                    location=target,
                    size=state["size"],
                    sha256=state["sha256"],
                )


def _is_whole_file_without_target(state: Any) -> bool:
    is_of_a_file = isinstance(state, dict) and {"path", "size", "sha256", "whole"} <= state.keys()
    return is_of_a_file and state["whole"] and "target" not in state


def _target_of(summary: InstanceSummary, row: StepExecution) -> str:
    with suppress(Exception):  # the job may have changed or gone, and its own function may raise anything
        job = get_job(summary.job_name)
        step = job.step_named(row.step_name)
        if isinstance(step, ChunkStep):
            params = parameters.load_all(row.job_execution_id)
            (target,) = step.chunk_writer.files_written(Run.of(job, step.name, summary, params, row.context.decode()))
            return target
    return ""
