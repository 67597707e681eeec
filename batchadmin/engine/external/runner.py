"""The work of an ExternalStep. No transaction can take a call back, so each is announced first and never guessed at."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from django.db import Error

from batchadmin import db, typed_json
from batchadmin.definition.external import ExternalStep, record_key_text
from batchadmin.engine.chunks import step_definitions
from batchadmin.engine.chunks.reject_limit import RejectLimit
from batchadmin.engine.chunks.runner import paced_chunks
from batchadmin.engine.chunks.transaction import ChunkTransactions
from batchadmin.engine.external import item_snapshot
from batchadmin.engine.external.call_errors import reason_to_doubt
from batchadmin.engine.external.unknown_outcomes import outcome_unknown
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.run import Run
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import BatchError, JobNotRestartable, OwnershipLost, RecordConflict
from batchadmin.items.chunk import Chunk
from batchadmin.items.keys import key_text
from batchadmin.items.protocols import Outcomes, WriteSession
from batchadmin.repository import external_calls, instances, relatives, step_history
from batchadmin.repository.models import Intent
from batchadmin.text import quoted, storable, text_of

_LONGEST_TEXT = 1000


@dataclass(frozen=True, eq=False)
class _Call:
    """What is known of a record's call by the time of its chunk's transaction. It stands in place of the item."""

    item: Any
    intent: Intent | None = None  # if the call has had its effect
    reject_for: Exception | None = None


class _RecordingSession(WriteSession):
    def __init__(self, step: ExternalStep, run: Run) -> None:
        self._step = step
        self._run = run

    def write(self, items: Sequence[_Call], outcomes: Outcomes) -> None:
        for position, call in enumerate(items):
            is_new = call.intent is not None and external_calls.mark_recorded(call.intent)
            if call.intent and is_new and self._step.record:
                with item_snapshot.keeping_edits(call.item):
                    self._step.record(call.item, typed_json.loads(call.intent.result), self._run)
            if call.reject_for:
                outcomes.rejected(position, call.reject_for)
            elif not is_new:
                outcomes.present(position)


class ExternalRunner:
    def __init__(self, step: ExternalStep, runner: StepRunner, retrier: Retrier) -> None:
        self._step = step
        self._runner = runner
        self._run = runner.run
        self._retrier = retrier
        self._history = step_history.history(self._run.instance_id)[step.name]
        self._lineage = relatives.lineage(self._run.instance_id)
        # Of the instance that the corrections go back to, so that they all share its keys.
        self._scope = [self._run.job.name, instances.get(self._lineage[-1]).instance.job_key, step.name]
        self._unrecorded = list(external_calls.unrecorded_in(self._run.instance_id, step.name))
        self._called_in_this_chunk: set[str] = set()
        self._error_after_reject: Error | None = None
        limit = RejectLimit(step, runner, self._history)
        session = _RecordingSession(step, self._run)
        self._transactions = ChunkTransactions(step, runner, retrier, session, limit, completes_step=True)

    def run(self) -> None:
        doubtful = external_calls.in_doubt(self._lineage).filter(step__step_name=self._step.name).first()
        if doubtful:
            raise outcome_unknown(doubtful)
        has_begun = self._history.has_a_place or bool(self._unrecorded)
        step_definitions.check_and_record(self._step, self._runner, has_begun=has_begun)
        with paced_chunks(self._step, self._runner, self._retrier) as chunks:
            for chunk in chunks:
                self._transactions.commit(self._with_calls_made(chunk))  # no stop comes between the two
                if self._error_after_reject:
                    raise self._error_after_reject

    @cached_property
    def _hidden_names(self) -> set[str]:
        return {name for field in self._transactions.hidden.fields for name in (field.name, field.attname)}

    def _with_calls_made(self, chunk: Chunk) -> Chunk:
        if chunk.lock_and_reread:
            with self._runner.owner.transaction(), db.lock_timeout(self._step.lock_timeout):
                chunk = chunk.lock_and_reread()
        keys = list(chunk.keys or [""] * chunk.size)
        calls = []
        self._called_in_this_chunk.clear()
        for index, item in zip(chunk.indexes, chunk.items, strict=True):
            self._runner.raise_if_stopping()
            keys[index] = self._key_of(item) or keys[index]
            text = self._transactions.hidden.text_of(chunk, index, _LONGEST_TEXT)
            calls.append(self._call_once(item, keys[index], self._transactions.position + index + 1, text))
        return replace(chunk, items=calls, keys=keys, lock_and_reread=None, check=None)

    def _key_of(self, item: Any) -> str | None:
        if self._step.key:
            return record_key_text(self._step.key(item))
        primary_key = self._step.chunk_reader.primary_key_of(self._run, item)  # the key that it pages by can be edited
        return storable(key_text(primary_key)) if primary_key else None

    def _call_once(self, item: Any, key: str, record: int, text: str) -> _Call:
        """Makes the call, unless an earlier attempt or instance has."""
        idempotency_key = _digest(json.dumps([*self._scope, key]))[:32]
        intent = external_calls.find(idempotency_key)
        values = item_snapshot.values_of(item, self._hidden_names)
        conflict = None
        was_begun = False
        if intent is None:
            self._refuse_changed_key(key, record, values)
        else:
            if self._is_another_record(intent) and intent.sent_sha256 != _digest(values):
                repeat = RecordConflict(f"Record {intent.record:,} has the key {quoted(key)} with other values")
                return _Call(item, reject_for=repeat)
            conflict = self._conflict_with_correction(intent, item)
            was_begun = intent.state == Intent.State.PENDING
            if was_begun and not self._step.repeatable:
                external_calls.withdraw_repeatable(idempotency_key)
                raise outcome_unknown(intent)
            if was_begun or intent.state == Intent.State.DONE:
                item = item_snapshot.as_sent(item, intent.sent)
                values = intent.sent
        self._called_in_this_chunk.add(idempotency_key)

        if intent is None or was_begun or intent.state == Intent.State.NOT_DONE:
            intent = Intent(
                idempotency_key=idempotency_key,
                key=key,
                record=record,
                text=text,
                state=Intent.State.PENDING,
                sent=values,
                sent_sha256=_digest(values),
            )
            refusal = self._call(item, intent, was_begun=was_begun)
            if refusal:
                return _Call(item, reject_for=refusal)
        return _Call(item, intent, reject_for=conflict)  # what was sent is recorded, even after a conflict

    def _refuse_changed_key(self, key: str, record: int, values: str) -> None:
        """Under a new key, the call that an earlier attempt began for this record would be made again."""
        if not self._step.key or values == item_snapshot.NO_VALUES:
            return
        for begun in self._unrecorded:
            if begun.record == record and begun.sent_sha256 == _digest(values):
                raise JobNotRestartable(
                    f"Step {self._step.name} began a call for record {record:,} under the key {quoted(begun.key)}, "
                    f"but now gives it the key {quoted(key)}; put `key` back as it was until this instance ends."
                )

    def _is_another_record(self, intent: Intent) -> bool:
        """Whether the intent belongs to another record of this same input, which has the same key."""
        is_counted = intent.state == Intent.State.RECORDED and intent.step_id in self._history.series
        return self._step.key is not None and (is_counted or intent.idempotency_key in self._called_in_this_chunk)

    def _conflict_with_correction(self, intent: Intent, item: Any) -> RecordConflict | None:
        """Only a file's values are compared: a row's may have changed since for reasons of its own."""
        reader = self._step.chunk_reader
        if len(self._lineage) == 1 or not reader.reads_pinned_file or intent.state == Intent.State.NOT_DONE:
            return None
        if reader.record_number_field:  # a record is the same wherever it has moved to
            item = {**item, reader.record_number_field: intent.record}
        if intent.sent_sha256 == _digest(item_snapshot.values_of(item, self._hidden_names)):
            return None
        return RecordConflict(f"The call for {quoted(intent.key)} has been made already, with other values")

    def _call(self, item: Any, intent: Intent, *, was_begun: bool) -> Exception | None:
        """Sets the intent's result, or returns the error by which the other side said that nothing happened."""
        step = self._step
        refusal = None
        intent.instance_id = self._run.instance_id
        intent.step_id = self._runner.row.pk
        intent.repeatable = step.repeatable
        with self._runner.owner.transaction():
            self._runner.record(None, last=False)
            external_calls.begin(intent)
        try:
            intent.result = _storable_result(step.call(item, intent.idempotency_key, self._run))
        except Exception as error:
            is_named = isinstance(error, step.skip)
            doubt = reason_to_doubt(error, step.skip, is_repeat=was_begun) if is_named else None
            will_retry = self._retrier.would_retry(error)
            if is_named and not doubt and not will_retry:
                refusal = error
            elif not step.repeatable:
                raise outcome_unknown(intent, _cause(error, doubt)) from error
            elif doubt and not will_retry:
                raise BatchError(f"A restart will repeat the {intent}. {_cause(error, doubt)}") from error
            else:
                raise
        state = Intent.State.NOT_DONE if refusal else Intent.State.DONE
        try:
            self._store_outcome(intent, state)
        except Error as error:
            # The connection may have been closed during the call. A new one lacks its role and variables, so it
            # serves only to keep what is known, and the step then fails.
            db.drop_broken_connection()
            self._store_outcome(intent, state)
            if not refusal:
                raise
            self._error_after_reject = error  # without the reject, each restart would make this call again
        return refusal

    def _store_outcome(self, intent: Intent, state: Intent.State) -> None:
        try:
            with self._runner.owner.transaction():
                self._runner.record(None, last=False)
                external_calls.resolve(intent.idempotency_key, state, intent.result)
        except OwnershipLost:
            external_calls.resolve(intent.idempotency_key, state, intent.result)  # true, whoever owns the run by now
            raise


def _cause(error: Exception, doubt: str | None) -> str:
    cause = f"It raised {type(error).__name__}: {text_of(error, _LONGEST_TEXT)}"
    return f"{cause.rstrip('.')}. `skip` does not apply, because {doubt}." if doubt else cause


def _digest(values: str) -> str:
    return hashlib.sha256(values.encode()).hexdigest()


def _storable_result(result: Any) -> str:
    try:
        return typed_json.dumps(result)
    except (BatchError, ValueError) as error:
        raise BatchError(f"The call returned {quoted(result, 300)}, which cannot be stored. {error}") from None
