"""Saves what a step changed in its contexts."""

from typing import Any

from batchadmin import conf, typed_json
from batchadmin.db import connecting
from batchadmin.definition.composites import Split
from batchadmin.engine.steps.run import Run
from batchadmin.errors import BatchError
from batchadmin.repository import job_contexts, steps


def encoded_contexts(run: Run) -> tuple[str, str]:
    return typed_json.dumps(run.context), typed_json.dumps(run.job_context)


def refuse_if_too_large(text: str, name: str) -> None:
    """Every commit stores a context or cursor whole, so one that grows with the input slows each chunk more."""
    limit = conf.max_context_size()
    if len(text) > limit:
        raise BatchError(
            f"{name} takes {len(text):,} bytes as JSON, and the limit is {limit:,}; keep what grows with the "
            "input in a table of your own, or raise BATCHADMIN_MAX_CONTEXT_MB."
        )


class ContextSaver:
    def __init__(self, run: Run, step_id: int, *, uses_snapshots: bool) -> None:
        self._run = run
        self._step_id = step_id
        self._uses_snapshots = uses_snapshots
        self._has_branches = any(isinstance(step, Split) for step in run.job.all_steps)
        self._step_context, self._job_context = encoded_contexts(self._run)

    def save(self) -> None:
        """Call it after the fence, whose lock makes the branches of a split take turns."""
        step_context, job_context = encoded_contexts(self._run)
        if step_context != self._step_context:
            refuse_if_too_large(step_context, "run.context")
            steps.save_step_context(self._step_id, step_context)
        if job_context != self._job_context:
            refuse_if_too_large(job_context, "run.job_context")
            self._save_job_context(job_context)
        self._step_context = step_context
        self._job_context = job_context

    def _save_job_context(self, changed: str) -> None:
        execution_id = self._run.execution_id
        if not self._has_branches:
            job_contexts.save(execution_id, changed)
        elif not self._uses_snapshots:
            job_contexts.save(execution_id, self._merged(changed))
        else:
            job_contexts.lock(execution_id)  # in a snapshot, the fence's lock is a shared one
            with connecting.past_the_snapshot():
                merged = self._merged(changed)
                number = job_contexts.last_version_number(execution_id) + 1
            job_contexts.save_version(execution_id, self._step_id, number, merged)

    def _merged(self, changed: str) -> str:
        """The stored context with only this step's changes, so that other branches keep theirs."""
        stored_text = job_contexts.latest(self._run.execution_id).text
        if stored_text == self._job_context:
            return changed
        stored = _by_key(stored_text)
        before = _by_key(self._job_context)
        after = _by_key(changed)
        for key in before | after:
            if before.get(key) == after.get(key):
                continue
            if stored.get(key) != before.get(key):
                raise BatchError(f"Another branch changed {key!r} in the job context; give each branch its own key.")
            if key in after:
                stored[key] = after[key]
            else:
                del stored[key]
        return typed_json.dumps({key: typed_json.loads(text) for key, text in stored.items()})


def _by_key(context: str) -> dict[Any, str]:
    """With each value as text, which tells 1 from True and 1.0."""
    return {key: typed_json.dumps(value) for key, value in typed_json.loads(context).items()}
