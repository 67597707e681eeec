"""Children that are handed one path must read one file, even if the path holds another by now."""

import os
from contextlib import suppress
from itertools import takewhile

from batchadmin.definition.composites import JobStep
from batchadmin.definition.job import Job
from batchadmin.definition.manifests import KEEP_SOURCE
from batchadmin.definition.parameters import named_source, shown_source
from batchadmin.definition.steps import Step
from batchadmin.engine.steps.run import Run
from batchadmin.errors import UnreadableInput
from batchadmin.manifests.pinned_file import PinnedFile
from batchadmin.repository import manifests, step_history
from batchadmin.repository.models import Manifest


def file_of_sibling(step: JobStep, run: Run) -> dict[str, str | bool]:
    """The parameters that make a new child read the file that the child before it has kept."""
    source = _forwarded_source(step)
    if source is None or not run.params.get(source) or step.job.file_parameters is None:
        return {}
    name = step.job.file_parameters[1]
    path = str(run.params[source])
    pinned = _manifest_of_sibling(step, run, source)
    if pinned is None or not pinned.kept:
        return {}
    with suppress(UnreadableInput):
        if PinnedFile.digest(path).sha256 == pinned.sha256:
            # The child's own code may need the path. Its restart, and the next child, need the copy.
            return {KEEP_SOURCE: True} if KEEP_SOURCE in step.job.option_fields else {}
    if name in step.job.identity:
        return {}
    return {name: named_source(pinned.kept, os.path.basename(shown_source(path)))}


def _manifest_of_sibling(step: JobStep, run: Run, source: str) -> Manifest | None:
    """The manifest of the last child that was given the same file, unless a step since may have fetched a new one."""
    history = step_history.history(run.instance_id)  # in the order in which the steps first started
    readers = {each.name for each in run.job.all_steps if _forwarded_source(each) == source}
    before = takewhile(lambda name: name != step.name, history)
    siblings = [name for name in before if name in readers and history[name].child]
    if not siblings:
        return None
    sibling = history[siblings[-1]]
    own = history.get(step.name)
    beside_sibling = _steps_beside(run.job.step_named(siblings[-1]), run.job)
    harmless = readers | {each.name for each in run.job.all_steps if each.flows} | _steps_beside(step, run.job)
    for name, past in history.items():
        # A restart may rerun a step that comes before both children. They must still read one file.
        is_after_sibling = past.earliest.pk > sibling.earliest.pk and past.last.pk > sibling.last.pk
        is_before_own = own is None or past.earliest.pk < own.last.pk
        if name not in harmless and (is_after_sibling or name in beside_sibling) and is_before_own:
            return None
    return manifests.light().filter(pk=sibling.child).first()


def _steps_beside(step: Step, job: Job) -> set[str]:
    """The names of the steps in the other branches of this step's splits. They may start before it or after it."""
    beside: set[str] = set()
    for outer in job.all_steps:
        branches = [{node.step.name for node in flow.walk()} for flow in outer.flows]
        if any(step.name in names for names in branches):
            beside.update(*(names for names in branches if step.name not in names))
    return beside


def _forwarded_source(step: Step) -> str | None:
    """The parent's parameter that names the child's file."""
    if not isinstance(step, JobStep) or step.job.file_parameters is None:
        return None
    return step.forwarding(step.job.file_parameters[1])
