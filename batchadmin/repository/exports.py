"""The files that jobs have written, by their digests, so that a reader can tell how one of them was escaped."""

from batchadmin.repository.models import Checkpoint, Export


def record(instance_id: int, sha256: str, *, escapes_formulas: bool) -> None:
    """Under the instance's lease. A restart may record the same file again."""
    Export.objects.get_or_create(instance_id=instance_id, sha256=sha256, escapes_formulas=escapes_formulas)


def find(sha256: str) -> Export | None:
    """The latest export that had these bytes."""
    return Export.objects.filter(sha256=sha256).order_by("pk").last()


def may_be_published(step_id: int) -> bool:
    """Whether the step's checkpoint names an upload that is whole, which is all that is ever published."""
    state = Checkpoint.objects.filter(pk=step_id).values_list("output", flat=True).first()
    return isinstance(state, dict) and {"draft_size", "upload", "sha256"} <= state.keys()
