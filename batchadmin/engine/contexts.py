"""Saves what a step changed in its contexts."""

from batchadmin import typed_json
from batchadmin.definition.composites import Split
from batchadmin.engine.run import Run
from batchadmin.errors import BatchError
from batchadmin.repository import connecting, job_contexts, steps

Encoded = dict[object, str]


def _by_key(context: dict) -> Encoded:
    return {key: typed_json.dumps(value) for key, value in context.items()}


def encoded_contexts(run: Run) -> tuple[str, Encoded]:
    return typed_json.dumps(run.context), _by_key(run.job_context)


class ContextSaver:
    def __init__(self, run: Run, step_id: int, *, uses_snapshots: bool) -> None:
        self._run, self._step_id = run, step_id
        self._saves_versions = uses_snapshots and any(isinstance(step, Split) for step in run.job.all_steps)
        self._step_context, self._job_context = encoded_contexts(self._run)

    def save(self) -> None:
        """Call it after the fence, whose lock makes the branches of a split take turns."""
        step_context, job_context = encoded_contexts(self._run)
        if step_context != self._step_context:
            steps.save_step_context(self._step_id, step_context)
        if job_context != self._job_context:
            self._save_job_context(job_context)
        self._step_context, self._job_context = step_context, job_context

    def _save_job_context(self, changed: Encoded) -> None:
        execution_id = self._run.execution_id
        if not self._saves_versions:
            job_contexts.save(execution_id, self._merged(self._job_context, changed))
            return
        job_contexts.lock(execution_id)  # in a snapshot, the fence's lock is a shared one
        with connecting.past_the_snapshot():
            merged = self._merged(self._job_context, changed)
            number = job_contexts.last_version_number(execution_id) + 1
        job_contexts.save_version(execution_id, self._step_id, number, merged)

    def _merged(self, before: Encoded, after: Encoded) -> str:
        """The stored context with only this step's changes, so that other branches keep theirs."""
        stored = _by_key(job_contexts.latest(self._run.execution_id).decode())
        for key in before | after:
            if before.get(key) == after.get(key):
                continue
            if stored.get(key) != before.get(key):
                raise BatchError(f"Another branch changed {key!r} in the job context; give each branch its own key.")
            if key in after:
                stored[key] = after[key]
            else:
                del stored[key]
        merged = {key: typed_json.loads(text) for key, text in stored.items()}
        return typed_json.dumps(merged)
