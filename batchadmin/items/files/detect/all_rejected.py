"""Refuses a file of which no record could be loaded, since raising max_rejects would only hide that."""

from collections import Counter
from collections.abc import Iterable

from batchadmin.errors import UnreadableInput
from batchadmin.items.chunk import Chunk
from batchadmin.text import cause_in

_MOST_CAUSES = 100


def refuse_if_all_rejected(chunks: Iterable[Chunk], count: int) -> None:
    """It reads only as far as the first record that is accepted."""
    causes: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for chunk in chunks:
        if chunk.indexes:
            return
        for index, error in sorted(chunk.unreadable.items()):
            cause = cause_in(str(error))
            if cause in causes or len(causes) < _MOST_CAUSES:
                causes[cause] += 1
                assert chunk.lines
                examples.setdefault(cause, f"line {chunk.lines[index]:,}: {error}")
    if not causes:
        return
    ((cause, times),) = causes.most_common(1)
    if count == 1:
        problem = f"The file's only record would be rejected, at {examples[cause]}"
    else:
        share = "all" if times == count else f"{times:,} of them"
        problem = f"All {count:,} records would be rejected, {share} for the same cause as {examples[cause]}"
    raise UnreadableInput(f"{problem.rstrip('.')}. Check that this is the right file, and how it is read.")
