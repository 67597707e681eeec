"""Finds words through PostgreSQL's search index, which a migration defines.

It is one GIN index, so that a word and the filters narrow each other before any row is read. Its columns are:

- the block of ids that an instance is in. GIN has no order, so the newest block is asked first, and so on back;
- the status and the job;
- every byte and pair of bytes of the search text, for short words and punctuation, which have no trigrams;
- the text's trigrams, if pg_trgm is installed.

The expressions here must be spelled as they are in the index.
"""

from collections.abc import Sequence
from itertools import pairwise, zip_longest
from math import ceil
from typing import Any

from django.db import connection
from django.db.models import BooleanField, Exists, ExpressionWrapper, Q, QuerySet
from django.db.models.expressions import RawSQL

from batchadmin.repository.models import InstanceSummary

_BLOCK = 65536  # ids
_MOST_PARTS = 12  # of one word; more would hardly narrow the search

# OFFSET keeps `is_match` from the planner. It would expect a match soon, and walk another index through all rows.
_BLOCK_BY_BLOCK = """
    SELECT id FROM generate_series(%s::bigint, %s::bigint, -1) WITH ORDINALITY blocks (block, place), LATERAL (
        SELECT id FROM ({candidates} OFFSET 0) candidates (id, is_match) WHERE is_match ORDER BY id DESC LIMIT %s
    ) newest ORDER BY place LIMIT %s
"""


def with_answer(summaries: QuerySet[InstanceSummary], condition: Q) -> QuerySet[Any]:
    """Each one's id, and whether it meets the condition."""
    return summaries.annotate(is_match=ExpressionWrapper(condition, BooleanField())).values_list("pk", "is_match")


def newest_matches(
    condition: Q, ids: range, limit: int, *, words: Sequence[str], statuses: Sequence[str], jobs: Sequence[str]
) -> list[int]:
    """`condition` decides, and must imply the other arguments, which only say where to look."""
    candidates = InstanceSummary.objects.filter(_sql(f"ARRAY[instance_id / {_BLOCK}] @> ARRAY[block]"))
    if statuses:
        candidates = candidates.filter(_sql("ARRAY[status::text] && %s::text[]", list(map(str, statuses))))
    if jobs:
        candidates = candidates.filter(_sql("ARRAY[job_name::text] && %s::text[]", list(jobs)))
    statement, values = with_answer(_with_words(candidates, words), condition).query.sql_with_params()
    blocks = [(ids.stop - 1) // _BLOCK, ids.start // _BLOCK]
    with connection.cursor() as cursor:
        cursor.execute(_BLOCK_BY_BLOCK.format(candidates=statement), [*blocks, *values, limit, limit])
        return [instance_id for (instance_id,) in cursor]


def _with_words(candidates: QuerySet[InstanceSummary], words: Sequence[str]) -> QuerySet[InstanceSummary]:
    """Each trigram or piece has a condition of its own, because GIN skips ahead only between conditions."""
    # A condition is read only where those before it agree, so the words take turns.
    turns = zip_longest(*map(_parts, words))
    parts = list(dict.fromkeys(part for turn in turns for part in turn if part))
    trigrams = _trigrams_among(parts)
    pieces = {piece for part in parts if part not in trigrams for piece in _short_pieces(part)}
    has_trigrams = [Q(search_text__contains=each) for each in trigrams]
    has_pieces = [_sql("batchadmin_short_pieces(search_text) @> ARRAY[%s::integer]", each) for each in sorted(pieces)]
    if has_trigrams and has_pieces:
        # A row that trigrams find is checked against every condition again, and working out its pieces is slow.
        # So they only rule out whole blocks.
        return candidates.filter(Exists(candidates.filter(*has_pieces)), *has_trigrams)
    return candidates.filter(*has_trigrams, *has_pieces)


def _parts(word: str) -> list[str]:
    """Three characters at a time, with the two ends first, since neighbours tell little more than each other."""
    if len(word) <= 3:
        return [word]
    stride = ceil((len(word) - 2) / _MOST_PARTS)
    middle = [word[start : start + 3] for start in range(stride, len(word) - 3, stride)]
    return [word[-3:], word[:3], *middle]


def _trigrams_among(parts: Sequence[str]) -> list[str]:
    """The database's locale says what pg_trgm takes for a letter."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT part FROM unnest(%s::text[]) part WHERE part ~ '[[:alnum:]]{3}'", [list(parts)])
        return [part for (part,) in cursor]


def _short_pieces(part: str) -> list[int]:
    """Some of what batchadmin_short_pieces gives for any text that has this part."""
    encoded = part.encode()
    if len(encoded) == 1:
        return [encoded[0]]
    return [first * 256 + second for first, second in pairwise(encoded)]


def _sql(condition: str, *values: Any) -> RawSQL:
    return RawSQL(condition, values, BooleanField())
