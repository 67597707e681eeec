import json

from batchadmin.repository.models import Amendment
from batchadmin.text import quoted


def describe_change(change: Amendment) -> str:
    if change.kind == Amendment.Kind.MISSING:
        return "The correction lacks it. The row stays."
    if change.kind == Amendment.Kind.REMOVED:
        return "Archived."
    before = json.loads(change.before)
    after = json.loads(change.after)
    return "; ".join(
        f"{name} {quoted(before[name])} to {quoted(value)}" for name, value in after.items() if before[name] != value
    )
