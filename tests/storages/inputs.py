from batchadmin.storages import local_copies
from tests.support import HEADER, receipt


def receipts(*numbers, amount=None):
    return "".join(f"{line}\n" for line in [HEADER, *(receipt(each, amount) for each in numbers)]).encode()


WITH_A_BAD_ONE = receipts(1, 2) + f"{receipt(3, '1.005')}\n".encode()


def as_a_new_process():
    """One that has downloaded nothing. A failed run's traceback may refer to its copy until it is collected."""
    local_copies.forget_recent()
    local_copies._all.clear()
    if held := local_copies.held_here():
        held.clear()
