"""The table can change while a correction or an undo waits for approval."""

from batchadmin import (
    Sync,
    undo,
)
from tests.support import deployed


def test_an_approved_undo_does_not_take_rows_that_a_later_load_shares(books, answer, maybe_purge):
    shop = books()
    shop.job = deployed(shop.job, approve_changes=True)
    monday = shop.load("Mon", "a,1", "b,1")
    waiting = undo(monday.instance, reason="Wrong file.")
    shop.load("Tue", "b,1", "c,1")
    maybe_purge()
    assert answer(waiting) != 0 and shop.rows("code") == ["a", "b", "c"]


def test_an_approved_correction_does_not_go_over_a_later_sync(books, answer, maybe_purge):
    shop = books(
        provenance=False,
        writer=lambda model: {"update": ["amount"], "sync": Sync(model.objects.all(), max_missing=1, delete=True)},
    )
    shop.job = deployed(shop.job, approve_changes=True)
    shop.load("Mon", "a,1", "b,1")
    waiting = shop.load("Mon2", "a,2", corrects="Mon", missing="remove")
    shop.load("Tue", "a,3", "c,1")
    maybe_purge()
    assert answer(waiting) != 0 and shop.rows() == [("a", 3), ("c", 1)]
