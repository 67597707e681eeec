from dataclasses import dataclass

from batchadmin.errors import Refusal


@dataclass(frozen=True)
class Outcome:
    """The result of an operation that was carried out."""

    message: str
    follow_up_refusal: Refusal | None = None  # of what should have come next, such as the restart after an approval
