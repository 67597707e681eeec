"""Keeps a record's text out of our tables when it may hold a value that the user's table encrypts."""

import re

from django.db import models

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.steps.run import Run
from batchadmin.items.chunk import Chunk
from batchadmin.items.values.custom_fields import HIDDEN, TEXT_IS_NOT_KEPT, hides_values
from batchadmin.items.values.model_fields import storable_fields
from batchadmin.text import text_of

_QUOTED = re.compile(r"""(?<!\w)['"].*['"]""", re.DOTALL)


class HiddenFields:
    """The fields that hide their values, in the models that a step reads or writes, or that its file is for."""

    def __init__(self, step: ChunkStep, run: Run) -> None:
        self._step = step
        self._run = run
        self._models_of_step: list[type[models.Model]] | None = None  # most steps have no reject, and never ask
        self._models_written: set[type[models.Model]] = set()

    def add_model(self, model: type[models.Model]) -> None:
        self._models_written.add(model)

    @property
    def fields(self) -> list[models.Field]:
        if self._models_of_step is None:
            self._models_of_step = [
                *self._step.chunk_reader.models_read(self._run),
                *self._step.chunk_writer.models_written(),
            ]
        every_model = [*self._models_of_step, *self._models_written]
        own = [field for model in every_model for field in storable_fields(model) if hides_values(field)]
        return own + self._run.job.hidden_in_file if self._step.chunk_reader.reads_pinned_file else own

    def text_of(self, chunk: Chunk, index: int, longest: int) -> str:
        """The record's text, or a placeholder.

        None of it is kept then, since a processor may make a hidden value from any part.
        """
        fields = self.fields
        if fields:
            return f"{TEXT_IS_NOT_KEPT} {fields[0]} hides its values.)"
        return text_of(index, longest, chunk.text)


def without_quoted_values(reason: str) -> str:
    """Hides the values in the reason for an unreadable record, in which any cell may have slipped into any column."""
    return _QUOTED.sub(HIDDEN, reason)
