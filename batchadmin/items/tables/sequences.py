from batchadmin.db import move_sequence_past

__all__ = ["move_sequence_past"]
