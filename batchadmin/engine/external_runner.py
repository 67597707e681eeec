"""The work of an ExternalStep. No transaction can take a call back, so each is announced first and never guessed at."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django.db import Error

from batchadmin import typed_json
from batchadmin.definition.external import ExternalStep
from batchadmin.engine import plan
from batchadmin.engine.chunk_runner import ChunkRunner
from batchadmin.engine.retrying import Tries
from batchadmin.engine.run import Run
from batchadmin.engine.step_runner import StepRunner
from batchadmin.errors import BatchError, OutcomeUnknown, OwnershipLost
from batchadmin.items.chunk import Chunk
from batchadmin.items.keys import key_text
from batchadmin.repository import instances, intents
from batchadmin.repository.models import Intent
from batchadmin.text import quoted, storable, text_of

_LONGEST_TEXT = 1000

Outcome = Callable[[Run], None]


class ExternalRunner(ChunkRunner):
    def __init__(self, step: ExternalStep, runner: StepRunner, tries: Tries) -> None:
        super().__init__(step, runner, tries)
        self._external = step
        self._lineage = instances.lineage(self._run.instance_id)
        # Of the instance that the corrections go back to, so that they all share its keys.
        self._scope = [self._run.job.name, instances.get(self._lineage[-1]).instance.job_key, step.name]

    def run(self) -> None:
        if doubtful := intents.in_doubt(self._lineage).filter(step__step_name=self._step.name).first():
            raise plan.outcome_unknown(doubtful)
        super().run()

    def _commit(self, chunk: Chunk) -> None:
        if chunk.hold:
            with self._runner.transaction():
                chunk = chunk.hold()
        keys, outcomes = list(chunk.keys or [""] * chunk.size), []
        for index, item in zip(chunk.indexes, chunk.items, strict=True):
            self._runner.raise_if_stopping()
            if self._external.key:
                keys[index] = _key_text(self._external.key(item))
            outcomes.append(
                self._outcome(item, keys[index], self._position + index + 1, text_of(index, _LONGEST_TEXT, chunk.text))
            )
        super()._commit(replace(chunk, items=outcomes, keys=keys, hold=None))

    def _before_commit(self, chunk: Chunk) -> None:
        """No stop comes between a call and its record."""

    def _outcome(self, item: Any, key: str, record: int, text: str) -> Outcome:
        token = hashlib.sha256(json.dumps([*self._scope, key]).encode()).hexdigest()[:32]
        intent = intents.find(token)
        if intent is None or intent.state in (Intent.State.PENDING, Intent.State.NOT_DONE):
            intent = Intent(idempotency_key=token, key=key, record=record, text=text, state=Intent.State.PENDING)
            if refusal := self._call(item, intent):

                def reject(run: Run) -> None:
                    run._chunk().reject(reject, refusal)

                return reject
        result = typed_json.loads(intent.result)

        def commit(run: Run) -> None:
            if not intents.mark_recorded(token):
                run.already_present(commit)
            elif self._external.record:
                self._external.record(item, result, run)

        return commit

    def _call(self, item: Any, intent: Intent) -> Exception | None:
        """Sets the intent's result, or returns the error by which the other side said that nothing happened."""
        step, refusal = self._external, None
        intent.instance_id, intent.step_id, intent.repeatable = self._run.instance_id, self._row.pk, step.repeatable
        with self._runner.transaction():
            self._runner.record(None, last=False)
            intents.begin(intent)
        try:
            intent.result = _storable_result(step.call(item, intent.idempotency_key, self._run))
        except Exception as error:
            if (
                isinstance(error, step.skip)
                and not isinstance(error, _AMBIGUOUS)
                and not self._tries.would_retry(error)
            ):
                refusal = error
            elif step.repeatable:
                raise
            else:
                cause = f" It raised {type(error).__name__}: {text_of(error, _LONGEST_TEXT)}"
                raise OutcomeUnknown(f"{plan.outcome_unknown(intent)}{cause}") from error
        state = Intent.State.NOT_DONE if refusal else Intent.State.DONE
        try:
            with self._runner.transaction():
                self._runner.record(None, last=False)
                intents.resolve(intent.idempotency_key, state, intent.result)
        except OwnershipLost:
            intents.resolve(intent.idempotency_key, state, intent.result)  # true, whoever owns the run by now
            raise
        return refusal


_AMBIGUOUS = (
    TimeoutError,
    ConnectionResetError,
    BatchError,
    Error,
)  # no `skip` can make these mean that nothing happened


def _key_text(key: Any) -> str:
    if key is None or key == "":
        raise BatchError("The step's key function gave no value for a record.")
    return storable(key_text(key if isinstance(key, tuple) else [key]))


def _storable_result(result: Any) -> str:
    try:
        return typed_json.dumps(result)
    except (BatchError, ValueError) as error:
        raise BatchError(f"The call returned {quoted(result, 300)}, which cannot be stored. {error}") from None
