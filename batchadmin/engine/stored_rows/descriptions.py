"""Changes to stored rows, in words."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from batchadmin import plain_json
from batchadmin.items.tables.related.lists import LIST_SUFFIX, is_list_label
from batchadmin.repository.models import Amendment, InstanceSummary
from batchadmin.text import quoted

EXAMPLES_IN_A_REFUSAL = 3

_WITHOUT_NEW_VALUES: Mapping[str, str] = {
    Amendment.Kind.MISSING: "The correction lacks it. The row stays.",
    Amendment.Kind.RELEASED: "The correction lacks it. The row stays as another manifest's.",
    Amendment.Kind.REMOVED: "Archived.",
    Amendment.Kind.RESTORED: "Put back.",
}


def describe_change(change: Amendment) -> str:
    if change.before and change.after:
        return describe_values(json.loads(change.before), json.loads(change.after))
    return _WITHOUT_NEW_VALUES[change.kind]


def describe_values(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    return "; ".join(_describe(name, before[name], value) for name, value in after.items() if before[name] != value)


def _describe(name: str, before: Any, after: Any) -> str:
    if not is_list_label(name):
        return f"{name} {quoted(before)} to {quoted(after)}"
    kept = len(set(map(plain_json.dumps, before)) & set(map(plain_json.dumps, after)))
    return f"{name.removesuffix(LIST_SUFFIX)}: {len(before) - kept:,} removed, {len(after) - kept:,} added"


def some_of(examples: Sequence[str], count: int) -> str:
    """As in "'a', 'b', 'c' and 4 more"."""
    shown = examples[:EXAMPLES_IN_A_REFUSAL]
    text = ", ".join(shown)
    return f"{text} and {count - len(shown):,} more" if count > len(shown) else text


def name_of(summary: InstanceSummary) -> str:
    """For an instance of the same family. Any other may be another team's, and needs `permitted.name_for`."""
    return f"instance {summary.pk} ({summary})"
