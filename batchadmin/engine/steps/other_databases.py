"""Only the default database commits with the checkpoint, so a restart or retry repeats a write to any other."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from sqlparse import lexer, tokens

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.steps import TaskStep
from batchadmin.errors import BatchError

_READS = {"SELECT", "WITH", "VALUES", "TABLE", "SHOW", "EXPLAIN", "DESCRIBE", "DECLARE", "FETCH", "MOVE", "CLOSE"}
_TRANSACTION_CONTROL = {"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "SAVEPOINT", "RELEASE", "LOCK"}
_SETTINGS = {"SET", "RESET", "PRAGMA"}  # Django sends these itself, to connect and to list a table's columns
_HARMLESS_BEGINNINGS = _READS | _TRANSACTION_CONTROL | _SETTINGS
_WRITING_KEYWORDS = {"INSERT", "UPDATE", "DELETE", "MERGE", "CREATE", "INTO"}  # as after WITH or EXPLAIN ANALYZE


@contextmanager
def refusing_writes_elsewhere(
    step: ChunkStep | TaskStep, is_allowed: Callable[[str], bool] = lambda alias: False
) -> Iterator[None]:
    """Unless the step is declared `replay_safe`."""

    def refuse_writes(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        alias = context["connection"].alias
        if not is_allowed(alias) and may_write(text_of_sql(sql, context["connection"])):
            raise BatchError(
                f"Step {step.name} writes to the database {alias!r}, which cannot commit with the "
                "checkpoint, so a restart or a retry may repeat the write; make a repeat harmless, and declare "
                "replay_safe=True."
            )
        return execute(sql, params, many, context)

    with ExitStack() as stack:
        if not step.replay_safe:
            for alias in set(connections) - {DEFAULT_DB_ALIAS}:
                stack.enter_context(connections[alias].execute_wrapper(refuse_writes))
        yield


def text_of_sql(sql: Any, connection: Any) -> str:
    if hasattr(sql, "as_string"):  # composed with psycopg.sql
        return str(sql.as_string(connection.connection))
    return sql.decode(errors="replace") if isinstance(sql, bytes) else str(sql)


@lru_cache(maxsize=32)  # a processor sends the same query for each record
def may_write(sql: str) -> bool:
    """True unless each statement is plainly harmless. Only the lexer is used, since the parser refuses long SQL."""
    previous = ";"
    for kind, text in lexer.tokenize(sql):  # type: ignore[no-untyped-call]
        if kind in tokens.Whitespace or kind in tokens.Comment or text == "(":
            continue
        word = text.upper()
        if previous == ";" and word != ";" and word not in _HARMLESS_BEGINNINGS:
            return True
        is_row_lock = word == "UPDATE" and previous in ("FOR", "KEY")
        if kind in tokens.Keyword and word in _WRITING_KEYWORDS and not is_row_lock:
            return True
        previous = word
    return False
