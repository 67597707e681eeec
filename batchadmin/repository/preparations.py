"""Whether a correction or a sync has dealt with the stored rows, and which of its records need no row of their own."""

import zlib
from collections.abc import Sequence

from batchadmin.repository.models import Preparation


class RecordNumbers:
    """A set of record numbers, stored as one bit for each record."""

    def __init__(self, bits: bytes = b"") -> None:
        self.bits = bytearray(bits)

    def add(self, number: int) -> None:
        byte, bit = divmod(number, 8)
        if byte >= len(self.bits):
            self.bits.extend(bytes(byte + 1 - len(self.bits)))
        self.bits[byte] |= 1 << bit

    def __contains__(self, number: object) -> bool:
        assert isinstance(number, int)
        byte, bit = divmod(number, 8)
        return byte < len(self.bits) and bool(self.bits[byte] & (1 << bit))

    def __bool__(self) -> bool:
        return bool(self.bits)


def save(step_id: int, unchanged: RecordNumbers) -> None:
    Preparation.objects.create(step_id=step_id, unchanged=zlib.compress(unchanged.bits))


def unchanged_records(step_ids: Sequence[int]) -> RecordNumbers | None:
    """None if none of these step executions has finished preparing."""
    found = Preparation.objects.filter(step__in=step_ids).first()
    return RecordNumbers(zlib.decompress(found.unchanged)) if found else None


def exists_for(instance_id: int) -> bool:
    return Preparation.objects.filter(step__job_execution__job_instance=instance_id).exists()
