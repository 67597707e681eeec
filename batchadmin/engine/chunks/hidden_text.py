"""Keeps a record's text out of our tables when it may hold a value that the user's table encrypts."""

import inspect
import re
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from django.db import models

from batchadmin.definition.steps import ChunkStep
from batchadmin.items.chunk import Chunk
from batchadmin.items.tables.reader import QuerySetReader
from batchadmin.items.tables.writer import ModelWriter
from batchadmin.items.values.custom_fields import HIDDEN, hides_values
from batchadmin.items.values.model_fields import storable_fields

if TYPE_CHECKING:
    from batchadmin.engine.steps.run import Run

_QUOTED = re.compile(r"""(?<!\w)['"].*['"]""", re.DOTALL)


def without_hidden_text(chunk: Chunk, step: ChunkStep, run: "Run") -> Chunk:
    """The whole text goes, because a processor may make the value from any part of it."""

    fields = cache(lambda: hiding_fields(step, run))  # most chunks have no reject, and never ask

    def text(index: int) -> str:
        if fields():
            return f"(The text is not kept, because {fields()[0]} hides its values.)"
        return chunk.text(index)

    return replace(chunk, text=text)


def without_quoted_values(reason: str) -> str:
    """For a record that could not be read, in which any cell may have slipped into any column."""
    return _QUOTED.sub(HIDDEN, reason)


def hiding_fields(step: ChunkStep, run: "Run") -> list[models.Field]:
    return [field for model in _models_of(step, run) for field in storable_fields(model) if hides_values(field)]


def _models_of(step: ChunkStep, run: "Run") -> list[type[models.Model]]:
    source = step.reader.rows(run) if isinstance(step.reader, QuerySetReader) else step.reader
    found = [getattr(source, "model", None), getattr(step.writer, "model", None), *run._written_models]
    if inspect.isfunction(step.writer):  # a chunk may have rejects before the function has first been called
        names = inspect.getclosurevars(step.writer)
        used = [*names.nonlocals.values(), *names.globals.values()]
        found += [each.model for each in used if isinstance(each, ModelWriter)]
    return [each for each in found if isinstance(each, type) and issubclass(each, models.Model)]
