"""The work of an ExternalStep. No transaction can take a call back, so each is announced first and never guessed at."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

from django.db import Error
from django.db.models import Model

from batchadmin import db, typed_json
from batchadmin.definition.external import ExternalStep
from batchadmin.engine.chunks.hidden_text import hiding_fields, without_hidden_text
from batchadmin.engine.chunks.runner import ChunkRunner
from batchadmin.engine.external import item_snapshot
from batchadmin.engine.external.call_errors import reason_to_doubt
from batchadmin.engine.launch import restart_rules
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.run import Run
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import BatchError, JobNotRestartable, OutcomeUnknown, OwnershipLost, RecordConflict
from batchadmin.items.chunk import Chunk
from batchadmin.items.files.reader import FileReader
from batchadmin.items.keys import key_text
from batchadmin.items.tables.reader import QuerySetReader
from batchadmin.repository import external_calls, instances
from batchadmin.repository.models import Intent
from batchadmin.text import quoted, storable, text_of

_LONGEST_TEXT = 1000

Outcome = Callable[[Run], None]


class ExternalRunner(ChunkRunner):
    def __init__(self, step: ExternalStep, runner: StepRunner, tries: Retrier) -> None:
        super().__init__(step, runner, tries)
        self._external = step
        self._in_this_chunk: set[str] = set()
        self._error_after_reject: Error | None = None
        self._lineage = instances.lineage(self._run.instance_id)
        # Of the instance that the corrections go back to, so that they all share its keys.
        self._scope = [self._run.job.name, instances.get(self._lineage[-1]).instance.job_key, step.name]
        self._unrecorded = list(external_calls.unrecorded_in(self._run.instance_id, step.name))

    @cached_property
    def _hidden_names(self) -> set[str]:
        return {name for field in hiding_fields(self._step, self._run) for name in (field.name, field.attname)}

    @property
    def _has_begun(self) -> bool:
        return super()._has_begun or bool(self._unrecorded)

    def run(self) -> None:
        if doubtful := external_calls.in_doubt(self._lineage).filter(step__step_name=self._step.name).first():
            raise restart_rules.outcome_unknown(doubtful)
        super().run()

    def _commit(self, chunk: Chunk) -> None:
        if chunk.hold:
            with self._runner.owner.transaction(), db.lock_timeout(self._step.lock_timeout):
                chunk = chunk.hold()
        if self._hidden_names:
            chunk = without_hidden_text(chunk, self._step, self._run)
        reader, keys, outcomes = self._step.reader, list(chunk.keys or [""] * chunk.size), []
        self._in_this_chunk.clear()
        for index, item in zip(chunk.indexes, chunk.items, strict=True):
            self._runner.raise_if_stopping()
            if self._external.key:
                keys[index] = _key_text(self._external.key(item))
            elif isinstance(reader, QuerySetReader) and (identity := _primary_key(reader.rows(self._run).model, item)):
                keys[index] = storable(key_text(identity))  # the key that it pages by can be edited
            outcomes.append(
                self._outcome(item, keys[index], self._position + index + 1, text_of(index, _LONGEST_TEXT, chunk.text))
            )
        super()._commit(replace(chunk, items=outcomes, keys=keys, hold=None, check=None))
        if self._error_after_reject:
            raise self._error_after_reject

    def _before_commit(self, chunk: Chunk) -> None:
        """No stop comes between a call and its record."""

    def _outcome(self, item: Any, key: str, record: int, text: str) -> Outcome:
        token = hashlib.sha256(json.dumps([*self._scope, key]).encode()).hexdigest()[:32]
        intent, values = external_calls.find(token), item_snapshot.values_of(item, self._hidden_names)
        if intent and self._is_another_record(intent) and intent.sent_sha256 != _digest(values):
            return _rejecting(RecordConflict(f"Record {intent.record:,} has the key {quoted(key)} with other values"))
        conflict = self._conflict_with_correction(intent, item) if intent else None
        if intent is None:
            self._refuse_changed_key(key, record, values)
        self._in_this_chunk.add(token)
        if intent and intent.state in (Intent.State.PENDING, Intent.State.DONE):
            item, values = item_snapshot.as_sent(item, intent.sent), intent.sent
        was_begun = intent is not None and intent.state == Intent.State.PENDING
        if intent and was_begun and not self._external.repeatable:
            external_calls.withdraw_repeatable(token)
            raise restart_rules.outcome_unknown(intent)
        if intent is None or was_begun or intent.state == Intent.State.NOT_DONE:
            intent = Intent(idempotency_key=token, key=key, record=record, text=text, state=Intent.State.PENDING)
            intent.sent, intent.sent_sha256 = values, _digest(values)
            if refusal := self._call(item, intent, was_begun):
                return _rejecting(refusal)
        result = typed_json.loads(intent.result)

        def commit(run: Run) -> None:
            is_new = external_calls.mark_recorded(intent)
            if is_new and self._external.record:
                with item_snapshot.keeping_edits(item):
                    self._external.record(item, result, run)
            if conflict:  # what was sent is recorded all the same
                run._chunk().reject(commit, conflict)
            elif not is_new:
                run.already_present(commit)

        return commit

    def _refuse_changed_key(self, key: str, record: int, values: str) -> None:
        """Under a new key, the call that an earlier attempt began for this record would be made again."""
        if not self._external.key or values == item_snapshot.NO_VALUES:
            return
        for begun in self._unrecorded:
            if begun.record == record and begun.sent_sha256 == _digest(values):
                raise JobNotRestartable(
                    f"Step {self._step.name} began a call for record {record:,} under the key {quoted(begun.key)}, "
                    f"but now gives it the key {quoted(key)}; put `key` back as it was until this instance ends."
                )

    def _is_another_record(self, intent: Intent) -> bool:
        """Of this same input, for which a call has been made under the same key."""
        is_counted = intent.state == Intent.State.RECORDED and intent.step_id in self._history.series
        return self._external.key is not None and (is_counted or intent.idempotency_key in self._in_this_chunk)

    def _conflict_with_correction(self, intent: Intent, item: Any) -> RecordConflict | None:
        """Only a file's values are compared: a row's may have changed since for reasons of its own."""
        reader = self._step.reader
        if len(self._lineage) == 1 or not isinstance(reader, FileReader) or intent.state == Intent.State.NOT_DONE:
            return None
        if reader.record_number_name:  # the record may only have moved
            item = {**item, reader.record_number_name: intent.record}
        if intent.sent_sha256 == _digest(item_snapshot.values_of(item, self._hidden_names)):
            return None
        return RecordConflict(f"The call for {quoted(intent.key)} has been made already, with other values")

    def _call(self, item: Any, intent: Intent, was_begun: bool) -> Exception | None:
        """Sets the intent's result, or returns the error by which the other side said that nothing happened."""
        step, refusal = self._external, None
        intent.instance_id, intent.step_id, intent.repeatable = self._run.instance_id, self._row.pk, step.repeatable
        with self._runner.owner.transaction():
            self._runner.record(None, last=False)
            external_calls.begin(intent)
        try:
            intent.result = _storable_result(step.call(item, intent.idempotency_key, self._run))
        except Exception as error:
            is_named = isinstance(error, step.skip)
            doubt = reason_to_doubt(error, step.skip, is_repeat=was_begun) if is_named else None
            will_retry = self._tries.would_retry(error)
            if is_named and not doubt and not will_retry:
                refusal = error
            elif not step.repeatable:
                raise OutcomeUnknown(f"{restart_rules.outcome_unknown(intent)} {_cause(error, doubt)}") from error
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


def _rejecting(error: Exception) -> Outcome:
    def reject(run: Run) -> None:
        run._chunk().reject(reject, error)

    return reject


def _primary_key(model: type[Model], item: Any) -> tuple[Any, ...] | None:
    """None if values() leaves it out."""
    if not isinstance(item, Mapping):
        return tuple(getattr(item, field.attname) for field in model._meta.pk_fields)
    names = [{field.attname, field.name, "pk"} & item.keys() for field in model._meta.pk_fields]
    return tuple(item[min(each)] for each in names) if all(names) else None


def _key_text(key: Any) -> str:
    parts = [part.pk if isinstance(part, Model) else part for part in (key if isinstance(key, tuple) else [key])]
    # Two objects can print alike, and one can print in two ways.
    if parts in ([], [""]) or not all(isinstance(part, str | int | Decimal | date | UUID) for part in parts):
        raise BatchError(f"A record's key is {quoted(key)}; give text, a number, a date, a UUID or a saved instance.")
    return storable(key_text(parts))


def _storable_result(result: Any) -> str:
    try:
        return typed_json.dumps(result)
    except (BatchError, ValueError) as error:
        raise BatchError(f"The call returned {quoted(result, 300)}, which cannot be stored. {error}") from None
